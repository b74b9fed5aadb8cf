//! The rules that distinguish the catalog that owns a data path from a copy of it.

use serde::{Deserialize, Serialize};

use crate::catalog::site::Site;
use crate::store::Endpoint;

/// How many ways of reaching one server are remembered.
const MAX_ADDRESSES: usize = 16;

/// What the marker knows of the owner's [`Site`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    database: String,
    instance: String,
    timeline: u32,
    /// The newest last.
    addresses: Vec<String>,
    /// Where this run of the server was reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    endpoints: Vec<Endpoint>,
    /// The server that this one was assumed to have replaced, only because this one has a later timeline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former: Option<Box<Home>>,
    /// The addresses of promoted servers that turned out to be copies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    copies: Vec<String>,
}

impl Home {
    pub fn at(site: &Site) -> Self {
        Self {
            database: site.database.clone(),
            instance: site.instance.clone(),
            timeline: site.timeline,
            addresses: vec![site.address.clone()],
            endpoints: Vec::from_iter(site.endpoint.clone()),
            former: None,
            copies: Vec::new(),
        }
    }

    /// Where the owner was last seen, for a message.
    pub fn address(&self) -> &str {
        self.addresses.last().map_or("another database", String::as_str)
    }

    /// Whether no catalog but the one at `site` can have been accepted as the owner since this was recorded.
    pub fn is_only(&self, site: &Site) -> bool {
        self.database == site.database && self.instance == site.instance && self.former.is_none()
    }

    /// The address of the former primary. Nothing shows whether it has failed, or is still running while this server is
    /// a copy that was restored from a physical backup.
    pub fn rival(&self) -> Option<&str> {
        self.former.as_deref().map(Self::address)
    }

    /// What to record if the catalog at `site` is the owner. `None` if it is a copy.
    pub fn recognize(&self, site: &Site) -> Option<Self> {
        let same_instance = self.instance == site.instance;
        let same_address =
            self.addresses.contains(&site.address) || site.endpoint.iter().any(|it| self.endpoints.contains(it));
        if self.database != site.database {
            return None;
        }
        if site.database.is_empty() {
            // A folder that was renamed, or restored in its place. Its old path may now hold a copy.
            return (same_instance || same_address).then(|| Self::at(site));
        }
        // A server that has kept running since before the promotion did not fail: the promoted one is a copy.
        if let Some(former) = self.former.as_deref().filter(|former| former.instance == site.instance) {
            let copies = [former.copies.as_slice(), &self.addresses].concat();
            return Some(Self { copies, ..former.clone() }.moved_to(site));
        }
        // A restart, or a failover behind the same address. A former primary has an earlier timeline.
        if same_instance || same_address && (site.timeline >= self.timeline || site.timeline == 0) {
            return Some(self.clone().moved_to(site));
        }
        // A standby that was promoted, and is reached at a new address.
        let promoted = site.timeline > self.timeline && self.timeline > 0 && !self.copies.contains(&site.address);
        let former = Self { former: None, ..self.clone() };
        promoted.then(|| Self { former: Some(Box::new(former)), copies: self.copies.clone(), ..Self::at(site) })
    }

    fn moved_to(mut self, site: &Site) -> Self {
        if !self.addresses.contains(&site.address) {
            self.addresses.push(site.address.clone());
            self.addresses.drain(..self.addresses.len().saturating_sub(MAX_ADDRESSES));
        }
        if self.instance != site.instance {
            self.endpoints.clear();
        }
        if let Some(endpoint) = site.endpoint.as_ref().filter(|it| !self.endpoints.contains(it)) {
            self.endpoints.push(endpoint.clone());
            self.endpoints.drain(..self.endpoints.len().saturating_sub(MAX_ADDRESSES));
        }
        Self { instance: site.instance.clone(), timeline: site.timeline.max(self.timeline), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(database: &str, instance: &str, timeline: u32, address: &str) -> Site {
        let [database, instance, address] = [database, instance, address].map(str::to_owned);
        Site { database, instance, timeline, address, endpoint: None, stamp: String::new() }
    }

    #[test]
    fn a_server_is_known_by_any_address_that_it_has_had() {
        let home = Home::at(&site("prod", "run 1", 1, "direct"));
        assert_eq!(home.recognize(&site("prod", "run 2", 1, "pooler")), None);
        let home = home.recognize(&site("prod", "run 1", 1, "pooler")).unwrap();
        assert!(home.recognize(&site("prod", "run 2", 1, "pooler")).is_some());
        assert!(home.recognize(&site("prod", "run 2", 1, "direct")).is_some());
        assert_eq!(home.recognize(&site("staging", "run 1", 1, "direct")), None);
    }

    #[test]
    fn a_former_primary_that_comes_back_is_a_copy() {
        let home = Home::at(&site("prod", "a 1", 1, "a"));
        for address in ["a", "b"] {
            let promoted = home.recognize(&site("prod", "b 1", 2, address)).unwrap();
            assert_eq!(promoted.recognize(&site("prod", "a 2", 1, "a")), None);
        }
    }

    #[test]
    fn a_promoted_server_is_a_copy_if_its_primary_never_stopped() {
        let (primary, clone) = (site("prod", "a 1", 1, "a"), site("prod", "b 1", 2, "b"));
        let home = Home::at(&primary).recognize(&clone).unwrap().recognize(&primary).unwrap();
        assert_eq!(home.recognize(&clone), None);
        assert!(home.recognize(&site("prod", "c 1", 2, "c")).is_some());
    }

    #[test]
    fn the_old_path_of_a_renamed_folder_is_forgotten() {
        let home = Home::at(&site("", "inode 1", 0, "/a")).recognize(&site("", "inode 1", 0, "/b")).unwrap();
        assert_eq!(home.recognize(&site("", "inode 2", 0, "/a")), None);
        assert!(home.recognize(&site("", "inode 2", 0, "/b")).is_some());
    }
}
