//! The parts of a URL, and which of them may be secret.

use crate::bail;
use crate::error::Result;

/// The query parameters that are known to hold no credentials.
const PUBLIC_PARAMETERS: &[&str] =
    &["s3_endpoint", "s3_region", "s3_requester_pays", "s3_url_style", "s3_use_ssl", "download", "raw", "versionId"];

/// Schemes that DuckDB treats as aliases of another.
const ALIASES: &[(&str, &str)] =
    &[("s3a", "s3"), ("s3n", "s3"), ("gcs", "gs"), ("azure", "az"), ("abfs", "abfss"), ("http", "https")];

pub struct Url<'a> {
    pub scheme: &'a str,
    user: Option<&'a str>,
    /// The bucket or host, and the path.
    pub location: &'a str,
    query: Option<&'a str>,
}

impl<'a> Url<'a> {
    /// `None` for a local path.
    pub fn parse(path: &'a str) -> Option<Self> {
        let (scheme, location) = path.split_once("://").filter(|(scheme, _)| *scheme != "file")?;
        let mut url = Self { scheme, user: None, location, query: None };
        // In the key of an object, `?` is also an ordinary character and a wildcard.
        let starts_query = |(at, _): &(usize, &str)| {
            let rest = &location[at + 1..];
            url.is_web() || rest.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '*', '.', '?']))
        };
        if let Some((at, _)) = location.match_indices('?').find(starts_query) {
            (url.location, url.query) = (&location[..at], Some(&location[at + 1..]));
        }
        let authority = url.location.split('/').next().unwrap_or_default();
        // A secret key may hold a slash. The colon before it cannot be that of a port if no number follows.
        let has_password = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        let end = authority.rfind('@').or(url.location.find('@').filter(|_| has_password));
        // Azure puts the container where other URLs have the user.
        if let Some(end) = end.filter(|end| url.location[..*end].contains(':') || url.canonical_scheme() != "abfss") {
            (url.user, url.location) = (Some(&url.location[..end]), &url.location[end + 1..]);
        }
        Some(url)
    }

    pub fn canonical_scheme(&self) -> String {
        let scheme = self.scheme.to_ascii_lowercase();
        ALIASES.iter().find(|(alias, _)| *alias == scheme).map_or(scheme, |(_, name)| (*name).to_owned())
    }

    pub fn is_web(&self) -> bool {
        self.canonical_scheme() == "https"
    }

    fn may_hold_credentials(&self) -> bool {
        let is_public =
            |pair: &str| pair.is_empty() || pair.split_once('=').is_some_and(|it| PUBLIC_PARAMETERS.contains(&it.0));
        self.user.is_some() || self.query.is_some_and(|query| !query.split('&').all(is_public))
    }
}

/// `path` as it may be shown: without a user, a password or a query that may hold credentials.
pub fn redact(path: &str) -> String {
    match Url::parse(path).filter(Url::may_hold_credentials) {
        Some(url) => format!("{}://{}", url.scheme, url.location),
        None => path.to_owned(),
    }
}

/// Every path that a user gives passes here before it is opened, stored or quoted in a message.
pub fn refuse_credentials(path: &str) -> Result<()> {
    if Url::parse(path).is_some_and(|url| url.may_hold_credentials()) {
        bail!(
            InvalidInput,
            "the URL of {} has a user, a password or query parameters that may be credentials, and every reader of \
             the catalog would see them; leave them out, and give DuckDB the credentials with CREATE SECRET",
            redact(path)
        );
    }
    Ok(())
}

/// File names are appended to a data path, so it cannot have a query of any kind.
pub fn check_data_path(path: &str) -> Result<()> {
    refuse_credentials(path)?;
    if Url::parse(path).is_some_and(|url| url.query.is_some()) {
        bail!(
            InvalidInput,
            "the DATA_PATH {path} has query parameters; leave them out, and set them with CREATE SECRET"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_found_wherever_a_url_has_them() {
        for (given, shown) in [
            ("s3://b/k?s3_region=eu&s3_secret_access_key=x/y@z", "s3://b/k"),
            ("s3://b/part-?.parquet?s3_session_token=x", "s3://b/part-?.parquet"),
            ("s3://id:x/y@b/k", "s3://b/k"),
            ("https://token@host:8080/k", "https://host:8080/k"),
            ("https://host/k?token", "https://host/k"),
            ("abfss://container@account/k?sv=1&sig=x", "abfss://container@account/k"),
        ] {
            assert_eq!(redact(given), shown);
            assert!(refuse_credentials(given).is_err(), "{given}");
        }
        for public in [
            "/a/b?c=d",
            "s3://b/k?s3_region=eu",
            "s3://b/year=202?/month=1/*.parquet",
            "s3://b/user=a@example.com/k",
            "http://host:9000/a@b",
            "abfss://container@account/k",
        ] {
            assert_eq!((redact(public).as_str(), refuse_credentials(public)), (public, Ok(())));
        }
    }
}
