//! Statements on the metadata of views, materialized views and their program archive.
