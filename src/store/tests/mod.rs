//! Tests of the store through its public face, on both backends wherever both have the behaviour.

use super::testing::each_fresh;
use super::*;

#[test]
fn a_new_store_has_the_format() {
    each_fresh(|fresh| assert!(fresh.open().has_table("hog_catalog")));
}
