//! Interleaved transactions on several attachments, against a set of values that are never reused.

use std::collections::BTreeSet;

use super::*;

struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % sides
    }
}

struct Open {
    txn: Arc<Transaction>,
    at_start: BTreeSet<i64>,
    now: BTreeSet<i64>,
    compacted: bool,
    only_appended: bool,
}

#[derive(Default)]
struct Model {
    /// The table at each retained snapshot that ended a commit.
    history: BTreeMap<SnapshotId, BTreeSet<i64>>,
    next_value: i64,
    commits: usize,
    conflicts: usize,
}

impl Model {
    fn latest(&self) -> BTreeSet<i64> {
        self.history.values().last().cloned().unwrap_or_default()
    }

    fn act(&mut self, dice: &mut Dice, open: &mut Open) {
        let (txn, fresh) = (&*open.txn, self.next_value);
        self.next_value += 3;
        let victim = open.now.iter().nth(dice.roll(open.now.len().max(1))).copied();
        match (dice.roll(20), victim) {
            (0..=6, _) | (_, None) => {
                insert(txn, "t", &[fresh, fresh + 1, fresh + 2]);
                open.now.extend(fresh..fresh + 3);
                return;
            }
            _ if open.compacted => {}
            (7..=11, Some(victim)) => assert_eq!(delete(txn, "t", victim).len(), usize::from(open.now.remove(&victim))),
            (12..=14, Some(victim)) => {
                update(txn, "t", victim, fresh);
                assert!(open.now.remove(&victim) && open.now.insert(fresh));
            }
            (15..=17, _) if !txn.dml().has_written(table(txn, "t").id) => {
                compact(txn, "t");
                open.compacted = true;
            }
            (18, _) if dice.roll(3) == 0 => {
                assert_eq!(txn.dml().truncate(table(txn, "t").id).unwrap(), std::mem::take(&mut open.now).len() as u64)
            }
            _ => alter(txn, "t", add_column(&format!("c{fresh}"))),
        }
        open.only_appended = false;
    }

    fn commit(&mut self, open: &Open) {
        match open.txn.commit() {
            Ok(None) => assert_eq!(open.now, open.at_start),
            Ok(Some(snapshot)) => {
                let mut rows = self.latest();
                assert!(open.at_start.difference(&open.now).all(|gone| rows.remove(gone)), "a row was removed twice");
                rows.extend(open.now.difference(&open.at_start));
                self.history.insert(snapshot, rows);
                self.commits += 1;
            }
            Err(error) => {
                assert!(error.kind == ErrorKind::Conflict && !open.only_appended, "{error:?}");
                self.conflicts += 1;
            }
        }
    }

    /// Reads a past snapshot, and replays the feed from it to the head.
    fn check_history(&self, dice: &mut Dice, lake: &Arc<Lake>) {
        let (snapshot, rows) = self.history.iter().nth(dice.roll(self.history.len())).unwrap();
        let txn = lake.begin();
        let past = txn.table("main", "t", Some(*snapshot)).unwrap().unwrap();
        assert_eq!(sorted_values(&txn.scan(&past, Some(*snapshot)).unwrap()), Vec::from_iter(rows.clone()));
        let mut rows = rows.clone();
        for row in read(&txn.feed().changes(&table(&txn, "t"), *snapshot, Until::Pending).unwrap(), &Predicate::True) {
            assert!(if row.file.change == Some(ChangeKind::Delete) {
                rows.remove(&row.value)
            } else {
                rows.insert(row.value)
            });
        }
        assert_eq!(rows, self.latest());
    }
}

fn simulate(fresh: &Fresh, seed: u64) {
    let (mut dice, mut model, lakes) = (Dice(seed), Model::default(), [open(fresh), open(fresh), open(fresh)]);
    lakes[2].configure(Settings { cache_size: 0, ..Settings::default() });
    model.history.insert(run(&lakes[0], |txn| create(txn, "t")), BTreeSet::new());
    let mut running: Vec<Open> = Vec::new();
    for _ in 0..400 {
        let (lake, chosen) = (&lakes[dice.roll(3)], dice.roll(3));
        match (dice.roll(30), running.get_mut(chosen)) {
            (0, _) => {
                expire(lake);
                model.history = model.history.pop_last().into_iter().collect();
            }
            (1..=3, _) => model.check_history(&mut dice, lake),
            (_, None) => {
                let (txn, rows) = (lake.begin(), model.latest());
                assert_eq!(sorted_values(&scan(&txn, "t")), Vec::from_iter(rows.clone()));
                running.push(Open { txn, at_start: rows.clone(), now: rows, compacted: false, only_appended: true });
            }
            (4, _) => drop(running.remove(chosen)),
            (5..=14, _) => model.commit(&running.remove(chosen)),
            (_, Some(open)) => {
                model.act(&mut dice, open);
                assert_eq!(sorted_values(&scan(&open.txn, "t")), Vec::from_iter(open.now.clone()));
            }
        }
    }
    let rows = read(&scan(&open(fresh).begin(), "t"), &Predicate::True);
    assert_eq!(rows.iter().map(|row| row.value).collect::<BTreeSet<_>>(), model.latest());
    assert_eq!(rows.iter().map(|row| row.id).collect::<BTreeSet<_>>().len(), rows.len());
    assert!(model.commits > 2 * model.conflicts, "{} commits, {} conflicts", model.commits, model.conflicts);
}

/// `HOGLAKE_TEST_SEEDS` asks for a longer run.
#[test]
fn racing_transactions_match_the_model() {
    for seed in 0..std::env::var("HOGLAKE_TEST_SEEDS").map_or(4, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        each_fresh(|fresh| simulate(fresh, seed));
    }
}
