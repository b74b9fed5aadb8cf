//! Which files of one partition to rewrite together. Pure arithmetic on sizes.

/// A bin closes at this many target sizes. The writer cuts it into full files and one remainder.
const TARGETS_PER_BIN: u64 = 4;
const FILES_PER_BIN: usize = 1000;
/// Routine work waits until this many files of similar size have accumulated.
const FILES_PER_TIER: usize = 5;
/// Files up to this size all count as similar in size: opening one costs more than rewriting it.
const LOWEST_TIER: u64 = 1 << 20;

/// How aggressively to merge files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Effort {
    /// Leave no two files that would fit in one.
    #[default]
    Thorough,
    /// Merge only files of similar size, so that a steady stream of small writes rewrites each row a logarithmic number
    /// of times.
    Routine,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Piece {
    /// The size of its live rows.
    pub bytes: u64,
    /// Whether it must be rewritten even if it stays alone.
    pub forced: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Packer {
    pub target: u64,
    pub effort: Effort,
    /// Whether bins have a limit. With one, merging their remainders takes another round.
    pub bounded: bool,
}

impl Packer {
    /// Any two such files fit in one.
    pub fn is_small(&self, bytes: u64) -> bool {
        bytes <= self.target / 2
    }

    /// Bins of ascending indexes into `pieces`. Neighbours stay together, which keeps the files' bounds narrow.
    pub fn pack(&self, pieces: &[Piece]) -> Vec<Vec<usize>> {
        let mut by_size: Vec<_> = (0..pieces.len()).collect();
        by_size.sort_by_key(|&index| pieces[index].bytes);
        let (small, large) = by_size.split_at(by_size.partition_point(|&index| self.is_small(pieces[index].bytes)));
        let mut chosen = match self.effort {
            Effort::Thorough => small.to_vec(),
            Effort::Routine => self.full_tiers(pieces, small),
        };
        chosen.extend((0..pieces.len()).filter(|&index| pieces[index].forced));
        chosen.sort_unstable();
        chosen.dedup();

        let mut bins = self.cut(pieces, &chosen);
        let host = large.iter().find(|&&index| !pieces[index].forced).filter(|_| self.effort == Effort::Thorough);
        if let (Some(last), Some(&host)) = (bins.last_mut(), host)
            && total(pieces, last).saturating_add(pieces[host].bytes) <= self.target
        {
            last.insert(last.partition_point(|&index| index < host), host);
        }
        bins.retain(|bin| bin.len() > 1 || bin.iter().any(|&index| pieces[index].forced));
        bins
    }

    /// Walks up the sizes. A tier ends before a file that is more than twice the tier's total size.
    fn full_tiers(&self, pieces: &[Piece], by_size: &[usize]) -> Vec<usize> {
        let mut held = 0_u64;
        let tiers = by_size.chunk_by(|&last, &next| {
            held = held.saturating_add(pieces[last].bytes);
            let joins = pieces[next].bytes <= held.saturating_mul(2).max(LOWEST_TIER);
            held = if joins { held } else { 0 };
            joins
        });
        let is_full = |tier: &&[usize]| tier.len() >= FILES_PER_TIER || total(pieces, tier) >= self.target;
        tiers.filter(is_full).flatten().copied().collect()
    }

    fn cut(&self, pieces: &[Piece], chosen: &[usize]) -> Vec<Vec<usize>> {
        let (mut bins, mut bin, mut held) = (Vec::new(), Vec::new(), 0_u64);
        for &index in chosen {
            bin.push(index);
            held = held.saturating_add(pieces[index].bytes);
            if self.bounded && (held / TARGETS_PER_BIN >= self.target || bin.len() >= FILES_PER_BIN) {
                bins.push(std::mem::take(&mut bin));
                held = 0;
            }
        }
        bins.extend((!bin.is_empty()).then_some(bin));
        bins
    }
}

fn total(pieces: &[Piece], indexes: &[usize]) -> u64 {
    indexes.iter().map(|&index| pieces[index].bytes).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MIB: u64 = 1 << 20;
    const TARGET: u64 = 512 * MIB;

    fn pack(effort: Effort, sizes: &[u64]) -> Vec<Vec<usize>> {
        let pieces: Vec<_> = sizes.iter().map(|&bytes| Piece { bytes, forced: false }).collect();
        Packer { target: TARGET, effort, bounded: true }.pack(&pieces)
    }

    /// Rewrites until nothing is due, as a writer that cuts files at the target would. Returns the bytes written.
    fn compact_fully(effort: Effort, sizes: &mut Vec<u64>) -> u64 {
        let mut written = 0;
        while let Some(bin) = pack(effort, sizes).pop() {
            let bytes: u64 = bin.iter().rev().map(|&index| sizes.remove(index)).sum();
            sizes.extend((0..bytes / TARGET).map(|_| TARGET).chain(Some(bytes % TARGET).filter(|&rest| rest > 0)));
            written += bytes;
        }
        written
    }

    #[test]
    fn hundreds_of_small_files_are_one_bin() {
        assert_eq!(pack(Effort::Thorough, &[20_000; 400]), [Vec::from_iter(0..400)]);
    }

    #[test]
    fn routine_work_leaves_a_much_larger_file_out() {
        assert_eq!(pack(Effort::Routine, &[100 * MIB, 900, 900, 900, 900]), Vec::<Vec<usize>>::new());
        assert_eq!(pack(Effort::Routine, &[100 * MIB, 900, 900, 900, 900, 900]), [[1, 2, 3, 4, 5]]);
    }

    #[test]
    fn a_trickle_rewrites_each_byte_a_few_times() {
        let (mut sizes, mut written) = (Vec::new(), 0);
        for _ in 0..5000 {
            sizes.push(MIB);
            written += compact_fully(Effort::Routine, &mut sizes);
        }
        assert!(written < 8 * 5000 * MIB, "{written}");
        assert!(sizes.iter().filter(|&&bytes| bytes <= TARGET / 2).count() < 20, "{sizes:?}");
    }

    proptest! {
        #[test]
        fn thorough_work_ends_with_no_two_files_that_fit_in_one(
            mut sizes in prop::collection::vec(prop_oneof![1..MIB, 1..2 * TARGET], 2..80),
        ) {
            compact_fully(Effort::Thorough, &mut sizes);
            sizes.sort_unstable();
            prop_assert!(sizes.len() == 1 || sizes[0] + sizes[1] > TARGET);
        }
    }
}
