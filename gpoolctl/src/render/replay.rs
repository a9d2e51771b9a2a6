use gpool_api::quantity::Percent;
use gpool_replay::{Outcome, Report};

use super::{span, table};

pub fn replay(report: &Report) -> String {
    let Report { jobs, gpus, shared_jobs, .. } = report;
    let row = |name: &str, show: &dyn Fn(&Outcome) -> String| {
        [name.into(), show(&report.whole), show(&report.sharing)]
    };
    let rows = [
        row("utilisation", &|it| Percent(it.utilisation).to_string()),
        row("utilisation of GPUs with a job", &|it| Percent(it.utilisation_while_held).to_string()),
        row("GPU-hours with a job", &|it| format!("{:.1}", it.gpu_hours_held)),
        row("most GPUs with a job", &|it| it.most_gpus_held.to_string()),
        row("mean wait", &|it| span(it.mean_wait_seconds)),
        row("p95 wait", &|it| span(it.p95_wait_seconds)),
        row("mean time to completion", &|it| span(it.mean_completion_seconds)),
        row("p95 time to completion", &|it| span(it.p95_completion_seconds)),
        row("mean slowdown", &|it| format!("{:.2}", it.mean_slowdown)),
        row("p95 slowdown", &|it| format!("{:.2}", it.p95_slowdown)),
        row("first arrival to last end", &|it| span(it.makespan_seconds)),
    ];
    let left_out: Vec<_> =
        report.left_out.iter().map(|(why, count)| format!("{count} {why}")).collect();
    let left_out = if left_out.is_empty() { "none".into() } else { left_out.join(", ") };
    format!(
        "Simulated on virtual time. GPUs: {gpus}. Jobs: {jobs}, of which {shared_jobs} can share a GPU.\n\
         Left out: {left_out}.\n\n{}\n\nIn the trace itself, the mean wait was {}.\n\nAssumed:\n- {}",
        table(["", "WHOLE GPUS", "SHARING"], 1..3, rows.into_iter()),
        span(report.recorded_mean_wait_seconds),
        report.assumptions.join("\n- ")
    )
}
