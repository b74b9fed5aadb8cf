"""Catalog rows as the first release wrote them."""

from harness.lake import Lake


def as_consumed_by_an_earlier_build(lake: Lake) -> None:
    """Leaves no record that the consumers have been given one row for each key."""
    lake.metadata("DELETE FROM hoglake_distinct_offset")


def as_added_by_an_earlier_build(lake: Lake, path: str | None = None) -> None:
    """Leaves no record of the added files but their file rows. With `path`, those rows spell their path so."""
    lake.metadata("DELETE FROM hoglake_addition")
    lake.metadata("UPDATE hoglake_added_file SET recorded = FALSE, tail_checksum = NULL")
    if path:
        added = "SELECT data_file_id FROM hoglake_added_file"
        lake.metadata(f"UPDATE hog_data_file SET path = ? WHERE data_file_id IN ({added})", path)
