use std::collections::BTreeSet;

use super::*;

fn positions() -> impl Strategy<Value = BTreeSet<u64>> {
    prop::collection::btree_set(prop_oneof![0..200_u64, 65_500..65_600_u64, (1_u64 << 32) - 9..(1 << 32) + 9], 0..120)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn behaves_as_a_set(left in positions(), right in positions()) {
        let (ours, theirs) = (DeletionVector::from_iter(left.clone()), DeletionVector::from_iter(right.clone()));
        prop_assert_eq!(&DeletionVector::decode(&ours.encode("a \"file\"")).unwrap(), &ours);
        prop_assert!(ours.union(&theirs).iter().eq(&left | &right));
        prop_assert!(ours.difference(&theirs).iter().eq(&left - &right));
        for start in right {
            prop_assert!(ours.iter_from(start).eq(left.range(start..).copied()));
        }
    }
}

#[test]
fn damage_never_gives_other_positions() {
    let vector = DeletionVector::from_iter([1, 5, 70_000, 1 << 33]);
    let file = vector.encode("f");
    for at in 0..file.len() {
        assert_fails(DeletionVector::decode(&file[..at]), ErrorKind::Io, "damaged");
        for bit in 0..8 {
            let mut damaged = file.clone();
            damaged[at] ^= 1 << bit;
            match DeletionVector::decode(&damaged) {
                Ok(decoded) => assert_eq!(decoded, vector),
                Err(error) => assert_eq!(error.kind, ErrorKind::Io),
            }
        }
    }
}

/// A file whose checksum and lengths are right for these bitmaps.
fn sealed(count: u64, buckets: &[u8]) -> Vec<u8> {
    let body = [&[0xD1, 0xD3, 0x39, 0x64][..], &count.to_le_bytes(), buckets].concat();
    let blob = [&(body.len() as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat();
    let json = format!(r#"{{"blobs":[{{"type":"deletion-vector-v1","offset":4,"length":{}}}]}}"#, blob.len());
    [&b"PFA1"[..], &blob, b"PFA1", json.as_bytes(), &(json.len() as u64).to_le_bytes(), b"PFA1"].concat()
}

#[test]
fn malformed_bitmaps_are_named() {
    let mut bucket = vec![0; 4];
    roaring::RoaringBitmap::from([3]).serialize_into(&mut bucket).unwrap();
    assert_eq!(DeletionVector::decode(&sealed(1, &bucket)), Ok(DeletionVector::from_iter([3])));
    for (file, phrase) in [
        (sealed(u64::MAX, &bucket), "truncated"),
        (sealed(2, &bucket.repeat(2)), "out of order"),
        (sealed(0, &bucket), "unexpected bytes after"),
        (sealed(1, &[0; 12]), "cannot be parsed"),
    ] {
        assert_fails(DeletionVector::decode(&file), ErrorKind::Io, phrase);
    }
}

#[test]
fn is_checked_against_the_catalog() {
    let vector = DeletionVector::full(10);
    assert_eq!(vector.check(10, 10), Ok(()));
    assert_fails(vector.check(9, 10), ErrorKind::Io, "the catalog says 9");
    assert_fails(vector.check(10, 9), ErrorKind::Io, "position 9");
}
