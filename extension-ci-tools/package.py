"""Turns the compiled library into a file that DuckDB loads, and puts libduckdb.so beside it."""

import argparse
import platform
import shutil
import tomllib
from pathlib import Path

PLATFORMS = {"x86_64": "linux_amd64", "aarch64": "linux_arm64"}
FIELD_COUNT = 8
FIELD_SIZE = 32
SIGNATURE_SIZE = 256


def footer(duckdb_version: str, extension_version: str) -> bytes:
    """DuckDB reads eight zero-padded fields, last one first, followed by a signature (blank: we are unsigned)."""
    fields = ["4", PLATFORMS[platform.machine()], f"v{duckdb_version}", f"v{extension_version}", "C_STRUCT_UNSTABLE"]
    fields += [""] * (FIELD_COUNT - len(fields))
    return b"".join(field.encode().ljust(FIELD_SIZE, b"\0") for field in reversed(fields)) + bytes(SIGNATURE_SIZE)


def install(source: Path, destination: Path, suffix: bytes = b"") -> None:
    """Replaces by rename: overwriting a library in place would crash the processes that have it loaded."""
    partial = destination.with_name(destination.name + ".partial")
    shutil.copyfile(source, partial)
    with partial.open("ab") as file:
        file.write(suffix)
    partial.replace(destination)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duckdb_version")
    parser.add_argument("compiled", type=Path)
    parser.add_argument("libduckdb", type=Path)
    parser.add_argument("extension", type=Path)
    args = parser.parse_args()

    manifest = tomllib.loads((Path(__file__).parents[1] / "Cargo.toml").read_text())
    args.extension.parent.mkdir(parents=True, exist_ok=True)
    install(args.libduckdb, args.extension.with_name("libduckdb.so"))
    install(args.compiled, args.extension, footer(args.duckdb_version, manifest["package"]["version"]))


if __name__ == "__main__":
    main()
