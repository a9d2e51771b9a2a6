//! The programs that the tests run. Each is built or installed when it is first needed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::Finished;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A release build: the tests judge timing, and users run nothing else.
pub fn binary(name: &str) -> PathBuf {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| drop(Finished::of(cargo().args(["build", "--release", "--locked"])).ok()));
    scratch().with_file_name("release").join(name)
}

/// A folder for what the tests compile.
pub fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// The Python environment that has NVIDIA's small packages.
fn venv() -> &'static Path {
    static VENV: OnceLock<PathBuf> = OnceLock::new();
    VENV.get_or_init(|| {
        let mut script = Command::new(workspace().join("tests/venv"));
        script.arg("clients").arg(workspace().join("tests/clients/requirements.txt"));
        Finished::of(&mut script).ok().trim().into()
    })
}

pub fn python() -> PathBuf {
    venv().join("bin/python")
}

/// A file from NVIDIA's Python packages.
pub fn nvidia(file: &str) -> PathBuf {
    let lib = std::fs::read_dir(venv().join("lib")).unwrap().next().unwrap().unwrap();
    lib.path().join("site-packages/nvidia").join(file)
}

/// Compiles a file of `tests/c`, and gives the path of the result.
pub fn compile(folder: &Path, source: &str, output: &str, flags: &str) -> PathBuf {
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-fPIC", "-o"]).arg(folder.join(output));
    cc.arg(workspace().join("tests/c").join(source)).args(flags.split_whitespace());
    Finished::of(cc.arg("-ldl")).quiet();
    folder.join(output)
}

/// A client that is one of this package's examples.
pub fn example(name: &str) -> PathBuf {
    Finished::of(cargo().args([
        "build",
        "--locked",
        "--package",
        "gpool-tests",
        "--example",
        name,
    ]))
    .ok();
    scratch().with_file_name("debug").join("examples").join(name)
}

/// A file that `tests/system/fetch` has fetched.
pub fn fetched(path: &str) -> PathBuf {
    let cache = std::env::var_os("GPOOL_TEST_CACHE").unwrap_or("target/test-tools".into());
    workspace().join(cache).join("system").join(path)
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // What cargo sets for a test would make it rebuild the crates that watch those variables.
    for (variable, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|start| variable.to_string_lossy().starts_with(start))
        {
            cargo.env_remove(variable);
        }
    }
    cargo.current_dir(workspace());
    cargo
}

/// A library's dynamic symbols: `--defined-only` or `--undefined-only`.
pub fn symbols(library: &Path, which: &str) -> BTreeSet<String> {
    let listing = Finished::of(
        Command::new("nm").args(["--dynamic", "--format=just-symbols", which]).arg(library),
    );
    listing.ok().lines().map(String::from).collect()
}
