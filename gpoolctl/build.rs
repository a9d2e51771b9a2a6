//! Builds the shim and the simulated driver, for `gpoolctl` to embed. `cargo install` installs only
//! executables, so this is how an installed `gpoolctl` comes to have them.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each library's package, its file, and the variable that gives `include_bytes!` its path.
const LIBRARIES: [(&str, &str, &str); 4] = [
    ("libgpool", "libgpool.so", "SHIM"),
    ("simgpu-cuda", "libsimgpu_cuda.so", "SIMULATED_CUDA"),
    ("simgpu-nvml", "libsimgpu_nvml.so", "SIMULATED_NVML"),
    ("simgpu-null", "libsimgpu_null.so", "NULL_CUDA"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for source in [
        "libgpool",
        "proto/wire",
        "simgpu/cuda",
        "simgpu/null",
        "simgpu/nvml",
        "simgpu/node",
        "Cargo.toml",
        "Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    // The outer build holds the lock on its own folder. One folder beside its profiles serves them all.
    let is_profiles = |folder: &&Path| folder.file_name().is_some_and(|name| name == "build");
    let target_dir = out.ancestors().find(is_profiles).and_then(|build| build.ancestors().nth(2));
    let target_dir = target_dir.unwrap_or(&out).join("embedded-libraries");

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--profile", "embedded", "--target", &target]);
    cargo
        .arg("--manifest-path")
        .arg(workspace.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&target_dir);
    cargo.args(LIBRARIES.iter().flat_map(|(package, ..)| ["--package", package]));
    // Under clippy, this would lint the libraries again in place of building them.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !cargo.status()?.success() {
        return Err("the shim or the simulated driver did not build".into());
    }

    for (_, file, variable) in LIBRARIES {
        let bytes = fs::read(target_dir.join(&target).join("embedded").join(file))?;
        let mut hasher = DefaultHasher::new();
        hasher.write(&bytes);
        fs::write(out.join(file), bytes)?;
        println!("cargo::rustc-env={variable}={}", out.join(file).display());
        println!("cargo::rustc-env={variable}_HASH={:016x}", hasher.finish());
    }
    Ok(())
}
