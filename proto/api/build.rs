//! Compiles the gRPC contract. protox does the parsing, so the build needs no protoc.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=gpool");
    let descriptors = protox::compile(["gpool/v1/gpool.proto"], ["."])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors"),
        descriptors.encode_to_vec(),
    )?;

    let mut builder = tonic_prost_build::configure();
    // `--json` prints these messages as they are, so each field is declared once.
    let printed = "Status Gpu Job Unmanaged ChangeJobResponse ReloadResponse Usage Run GpuUse \
                   Mig Queue Waiter Why GpuWhy Split Report ReportRow";
    for message in printed.split(' ') {
        builder = builder
            .message_attribute(format!(".gpool.v1.{message}"), "#[derive(serde::Serialize)]");
    }
    for message in ["Gpu", "Job"] {
        let skip = r#"#[serde(skip_serializing_if = "Vec::is_empty")]"#;
        builder = builder.field_attribute(format!(".gpool.v1.{message}.history"), skip);
    }
    Ok(builder.compile_fds(descriptors)?)
}
