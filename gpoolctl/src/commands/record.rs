use std::env;
use std::path::PathBuf;

use anyhow::Context;
use gpool_wire::size::Bytes;
use serde_json::json;

use crate::args::Format;
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let path = env::var_os(simgpu::NODE_ENV).map(PathBuf::from);
    let path =
        path.context("only a simulated GPU keeps a record. Run this inside `gpoolctl sandbox`")?;
    let record = simgpu::Node::open(&path)?.record();

    let process = |process: &simgpu::ProcessRecord| {
        json!({
            "pid": process.pid,
            "run_ns": process.run_ns,
            "kernels": process.kernels,
            "memory_bytes": process.memory_bytes,
            "peak_memory_bytes": process.peak_memory_bytes,
            "faults": process.faults,
        })
    };
    let gpu = |(index, gpu): (usize, &simgpu::GpuRecord)| {
        let processes: Vec<_> = gpu.processes.iter().map(process).collect();
        json!({"index": index, "uuid": gpu.uuid, "switch_ns": gpu.switch_ns, "processes": processes})
    };
    let gpus: Vec<_> = record.gpus.iter().enumerate().map(gpu).collect();

    args.format.print(&json!({"simulated": true, "now_ns": record.now_ns, "gpus": gpus}), |_| {
        let rows = record.gpus.iter().enumerate().flat_map(|(index, gpu)| {
            gpu.processes.iter().map(move |process| {
                let ran = format!("{:.3} s", process.run_ns as f64 / 1e9);
                let peak = Bytes(process.peak_memory_bytes).to_string();
                [index.to_string(), process.pid.to_string(), ran, process.kernels.to_string(), peak]
            })
        });
        render::table(["SIMULATED GPU", "PID", "RAN", "KERNELS", "PEAK MEMORY"], 1..5, rows)
    })
}
