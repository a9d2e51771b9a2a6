//! Compiles the gRPC contract. protox does the parsing, so the build needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=gpool");
    let descriptors = protox::compile(["gpool/v1/gpool.proto"], ["."])?;
    let mut builder = tonic_prost_build::configure();
    // `--json` prints these messages as they are, so each field is declared once.
    for message in ["Status", "Gpu", "Job", "Unmanaged", "ChangeJobResponse"] {
        builder = builder
            .message_attribute(format!(".gpool.v1.{message}"), "#[derive(serde::Serialize)]");
    }
    Ok(builder.compile_fds(descriptors)?)
}
