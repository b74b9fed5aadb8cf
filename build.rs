//! Compiles the C++ bridge as one unit, and links it to DuckDB.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const BRIDGE: &str = "src/bridge";
/// Where `make` puts what it downloads, for when Cargo is run directly.
const DOWNLOADS: &str = "build/duckdb-1.5.5";

fn main() -> io::Result<()> {
    // `include_dir!` does not notice a new migration.
    println!("cargo::rerun-if-changed=sql");

    // The bridge takes most of a minute. Clippy links nothing, and no unit test reaches DuckDB.
    println!("cargo::rerun-if-env-changed=HOGLAKE_BRIDGE_OPT");
    let optimization = env::var("HOGLAKE_BRIDGE_OPT").unwrap_or_else(|_| "1".into());
    if optimization == "skip" || env::var_os("CLIPPY_ARGS").is_some() {
        return Ok(());
    }
    let source = folder("DUCKDB_SOURCE_DIR", "source")?;
    let library = folder("DUCKDB_LIB_DIR", "lib")?;

    let cpp = Path::new(BRIDGE).join("cpp");
    let interfaces = files_ending(Path::new(BRIDGE), "ffi.rs")?;
    for input in interfaces.iter().chain([&cpp]) {
        println!("cargo::rerun-if-changed={}", input.display());
    }

    // Every translation unit would pay some ten seconds for DuckDB's headers.
    let unit = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("bridge.cpp");
    let mut sources = files_ending(&cpp, ".cpp")?;
    // The headers of this one would make names ambiguous for any file after it.
    sources.sort_by_key(|file| file.ends_with("added_files.cpp"));
    let includes = sources.iter().map(|file| format!("#include \"{}\"\n", file.display()));
    fs::write(&unit, includes.collect::<String>())?;

    let mut build = cxx_build::bridges(&interfaces);
    build.file(unit).include(".").include(cpp).std("c++17").define("NDEBUG", None).flag("-fvisibility=hidden");
    build.define("HOGLAKE_DUCKDB_VERSION", version_literal(&source)?.as_str());
    build.opt_level_str(&optimization);
    let parquet = ["extension/parquet/include", "third_party/parquet", "third_party/thrift", "third_party/fastpforlib"];
    for headers in ["src/include", "third_party/fmt/include", "third_party/utf8proc/include"].iter().chain(&parquet) {
        build.flag("-isystem").flag(source.join(headers));
    }
    // What DuckDB 2.0 deprecates is often all that 1.5 has.
    build.flag("-Wno-deprecated-declarations").flag("-Wno-unused-parameter").compile("bridge");

    println!("cargo::rustc-link-search=native={}", library.display());
    if library.join("libduckdb.a").exists() {
        println!("cargo::rustc-link-lib=static:-bundle=duckdb");
        println!("cargo::rustc-link-arg=-Wl,--no-undefined");
    } else {
        println!("cargo::rustc-link-lib=dylib=duckdb");
        // An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which may hold the library of another DuckDB.
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,$ORIGIN");
    }
    Ok(())
}

fn folder(variable: &str, default: &str) -> io::Result<PathBuf> {
    println!("cargo::rerun-if-env-changed={variable}");
    let folder = env::var_os(variable).map_or_else(|| Path::new(DOWNLOADS).join(default), PathBuf::from);
    folder.canonicalize().map_err(|_| io::Error::other(format!("{} is missing: run `make`", folder.display())))
}

/// The version of DuckDB's source, in quotes. No header has it.
fn version_literal(source: &Path) -> io::Result<String> {
    let file = source.join("src/function/table/version/pragma_version.cpp");
    let text = fs::read_to_string(&file)?;
    let version = text.lines().find_map(|line| line.strip_prefix("#define DUCKDB_VERSION "));
    version.map(str::to_owned).ok_or_else(|| io::Error::other(format!("{} names no version", file.display())))
}

fn files_ending(folder: &Path, suffix: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_ending(&path, suffix)?);
        } else if path.to_string_lossy().ends_with(suffix) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
