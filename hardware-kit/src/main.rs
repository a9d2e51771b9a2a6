//! The hardware kit's `run`: checks gpool on whichever GPU CUDA shows first, and prints a report.
//!
//! It starts a daemon of its own, and changes none of the card's settings. The exit status is 1 if any
//! check fails. A check that cannot be made here is skipped, with the reason.

mod driver;
mod frameworks;
mod kit;
mod service;
mod sharing;

use std::env;
use std::process::ExitCode;

use crate::kit::{Kit, Verdict};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let passed = match &arguments[..] {
        [] => report(),
        [probe, library] if probe == driver::RUNTIME_PROBE => {
            driver::probe_runtime(library).map(|()| true)
        }
        _ => {
            eprintln!(
                "run takes no arguments. CUDA_VISIBLE_DEVICES chooses the GPU, and PYTHON the interpreter."
            );
            return ExitCode::from(2);
        }
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("run: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn report() -> anyhow::Result<bool> {
    let kit = Kit::open()?;
    println!("gpool {} on {}", env!("CARGO_PKG_VERSION"), kit.card);
    if kit.card.contains("Simulated") {
        println!("This is a simulated GPU, and every figure below is simulated.");
    }

    println!("\nThe driver, by itself");
    let conformance = driver::conformance(&kit);
    println!("\nThe driver, through the shim");
    kit.check("the same checks", || driver::conformance_through_the_shim(&kit));

    println!("\nSharing");
    sharing::split_and_limit(&kit);
    for kernel in ["5us", "500us", "50ms"] {
        kit.check(&format!("overhead, kernels of {kernel}"), || sharing::overhead(&kit, kernel));
    }

    println!("\nWhat only a GPU can settle");
    kit.check("freed memory shows nothing to the next job", || service::residue(&kit));
    kit.check("the daemon lets go of a drained GPU", || service::drain(&kit));
    for library in ["libcudart.so.12", "libcudart.so.13"] {
        kit.check(&format!("{library} accepts the driver through the shim"), || {
            driver::runtime(&kit, library)
        });
    }
    for (question, check) in [
        (
            "the resolver's answers are still exports after cuInit",
            "the resolver answers with exported symbols",
        ),
        ("querying events from another thread leaves a capture alone", "a query in relaxed mode"),
    ] {
        let outcome = conformance.iter().find(|line| line.contains(check));
        kit.check(question, || match outcome {
            Some(line) if line.starts_with("ok") => Ok(Verdict::Passed("yes".into())),
            Some(line) => anyhow::bail!("{line}"),
            None => anyhow::bail!("that check did not run"),
        });
    }
    kit.check("the length and cost of a turn", || driver::turns(&kit));
    for library in ["cublas", "cudnn", "nccl"] {
        kit.check(&format!("{library} submits no work past the shim"), || {
            frameworks::is_gated(&kit, library)
        });
    }

    println!("\nFrameworks, with the same result as without gpool");
    for framework in ["pytorch", "jax", "cupy", "triton"] {
        kit.check(framework, || frameworks::agrees(&kit, framework));
    }
    Ok(kit.finish())
}
