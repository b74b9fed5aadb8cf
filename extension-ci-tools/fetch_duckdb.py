"""Fetches what the bridge builds against: DuckDB's source from its crate, or its library from its npm package."""

import argparse
import hashlib
import json
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

# (DuckDB version, machine) -> the npm package and the SHA-256 of its tarball.
LIBRARY_PACKAGES = {
    ("1.5.5", "x86_64"): (
        "@duckdb/node-bindings-linux-x64@1.5.5-r.5",
        "86d2bda909785550e8a14a57a8a4584827aff0e268d8f1a58c3fd48559f7020e",
    ),
}


def output_of(*command: str) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"`{' '.join(command)}` failed")
    return result.stdout


def fetch_source(version: str, scratch: Path) -> Path:
    major, minor, patch = (int(part) for part in version.split("."))
    crate_prefix = f"1.{major}{minor:02}{patch:02}."
    packages = json.loads(output_of("cargo", "metadata", "--locked", "--format-version=1"))["packages"]
    crates = [p for p in packages if p["name"] == "libduckdb-sys" and p["version"].startswith(crate_prefix)]
    if not crates:
        sys.exit(f"DuckDB {version} needs libduckdb-sys {crate_prefix}x in Cargo.toml")
    tarball = Path(crates[0]["manifest_path"]).with_name("duckdb.tar.gz")
    output_of("tar", "--extract", "--no-same-owner", "--file", str(tarball), "--directory", str(scratch))
    return scratch / "duckdb"


def fetch_library(version: str, scratch: Path) -> Path:
    pinned = LIBRARY_PACKAGES.get((version, platform.machine())) if sys.platform == "linux" else None
    if pinned is None:
        sys.exit(
            f"No library of DuckDB {version} is pinned for {sys.platform} on {platform.machine()}. "
            "Set DUCKDB_LIB_DIR to a folder that holds libduckdb.so of that version."
        )
    package, expected = pinned
    output_of("npm", "pack", "--loglevel=error", "--pack-destination", str(scratch), package)
    tarball = next(scratch.glob("*.tgz"))
    actual = hashlib.sha256(tarball.read_bytes()).hexdigest()
    if actual != expected:
        sys.exit(f"{package} has SHA-256 {actual}, expected {expected}")
    folder = scratch / "lib"
    folder.mkdir()
    with tarfile.open(tarball) as archive:
        member = archive.extractfile("package/libduckdb.so")
        if member is None:
            sys.exit(f"{package} holds no libduckdb.so")
        (folder / "libduckdb.so").write_bytes(member.read())
    return folder


def main() -> None:
    fetchers = {"source": fetch_source, "library": fetch_library}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=fetchers)
    parser.add_argument("version")
    parser.add_argument("destination", type=Path)
    args = parser.parse_args()

    # The folder appears in one rename, so an interrupted fetch is never taken for a finished one.
    args.destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.destination.parent) as scratch:
        fetched = fetchers[args.what](args.version, Path(scratch))
        shutil.rmtree(args.destination, ignore_errors=True)
        fetched.rename(args.destination)


if __name__ == "__main__":
    main()
