//! The split, the limit and the overhead, by the kernels that the jobs saw finish.

use anyhow::{Context, anyhow, ensure};

use crate::kit::{Kit, Verdict};

pub fn split_and_limit(kit: &Kit) {
    let demo = kit.run(&mut kit.gpoolctl(None, "demo --json")).and_then(|output| output.json());
    let step = |name: &str| -> anyhow::Result<[f64; 2]> {
        let steps = demo.as_ref().map_err(|error| anyhow!("{error}"))?["steps"].as_array();
        let step = steps
            .into_iter()
            .flatten()
            .find(|step| step["step"] == name)
            .context("the demo lacks a step")?;
        Ok(["small", "large"].map(|job| 100.0 * step[job].as_f64().unwrap_or(0.0)))
    };
    for (name, share) in [("30/70", 30.0), ("60/40", 60.0), ("after a refused allocation", 60.0)] {
        kit.check(&format!("split, {name}"), || {
            let ([small, large], baseline) =
                (step(name)?, step("without gpool")?.iter().sum::<f64>());
            let throughput = 100.0 * (small + large) / baseline;
            let figures = format!(
                "{small:.1}% and {large:.1}%, at {throughput:.1}% of the driver's throughput"
            );
            ensure!(
                (100.0 * small / (small + large) - share).abs() <= 2.0 && throughput >= 97.0,
                "{figures}"
            );
            Ok(Verdict::Passed(figures))
        });
    }
    kit.check("a cap of 30%", || {
        let used = used(kit, Some("--cap 30%"), "500us")?;
        ensure!((used - 30.0).abs() <= 2.0, "{used:.1}%");
        Ok(Verdict::Passed(format!("{used:.1}%")))
    });
    kit.check("a limit of 2 GiB", || {
        let allocate =
            |size| {
                kit.run(&mut kit.gpoolctl(
                    Some("--memory 2G"),
                    &format!("burn --for 0s --json --allocate {size}"),
                ))
            };
        let fits = allocate("1G")?.json()?;
        ensure!(
            fits["memory_total_bytes"] == 2u64 << 30,
            "the job saw a card of {} bytes",
            fits["memory_total_bytes"]
        );
        ensure!(
            allocate("2G")?.stderr.contains("CUDA_ERROR_OUT_OF_MEMORY"),
            "2 GiB more was not refused"
        );
        let context = (1 << 30) - fits["memory_free_bytes"].as_i64().unwrap_or(0);
        Ok(Verdict::Passed(format!(
            "1 GiB fits and 2 GiB does not; the context takes {} MiB",
            context >> 20
        )))
    });
}

pub fn overhead(kit: &Kit, kernel: &str) -> anyhow::Result<Verdict> {
    let (bare, managed) = (used(kit, None, kernel)?, used(kit, Some("--share 30%"), kernel)?);
    let figures = format!(
        "a 30% job alone runs at {:.1}% of its speed without gpool",
        100.0 * managed / bare
    );
    ensure!(managed >= 0.97 * bare, "{figures}");
    Ok(Verdict::Passed(figures))
}

/// The percentage of the GPU's time that a saturating load gets.
fn used(kit: &Kit, terms: Option<&str>, kernel: &str) -> anyhow::Result<f64> {
    let summary = kit
        .run(&mut kit.gpoolctl(terms, &format!("burn --for 3s --json --kernel {kernel}")))?
        .json()?;
    Ok(100.0 * summary["used"].as_f64().context("burn gave no figure")?)
}
