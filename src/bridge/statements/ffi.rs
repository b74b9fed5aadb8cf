//! What the bridge asks of Rust about the text of statements.

pub use generated::*;

use super::{as_typed, mask_secrets, recognize, rewrite_script, statement_holds_secret};

#[cxx::bridge(namespace = "hoglake::rs")]
mod generated {
    enum Verdict {
        /// Not a statement of ours.
        Other,
        Malformed,
        ReturnsRows,
        ReturnsNothing,
    }

    struct Recognition {
        verdict: Verdict,
        /// The syntax error, or the table function that runs the statement when given its text.
        text: String,
    }

    struct TokenStart {
        start: usize,
        is_word: bool,
        is_text: bool,
    }

    unsafe extern "C++" {
        include!("tokens.hpp");

        /// Comments are left out.
        fn token_starts(sql: &str) -> Result<Vec<TokenStart>>;
    }

    extern "Rust" {
        fn recognize(sql: &str) -> Result<Recognition>;
        /// `statement` with the comments and spacing that it has in `script`, if it is there.
        fn as_typed(statement: &str, script: &str) -> Result<String>;
        /// A script that DuckDB's parser accepts in place of this one. Empty if this one needs no help.
        fn rewrite_script(script: &str) -> Result<String>;
        /// Whether DuckDB must not repeat the statement in an error or a profile.
        fn statement_holds_secret(sql: &[u8]) -> Result<bool>;
        fn mask_secrets(message: &[u8]) -> Result<String>;
    }
}
