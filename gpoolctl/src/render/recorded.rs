//! The benchmark's results for recorded workloads.

use super::bench::points;
use super::{printable, table};
use crate::bench::report::{Recorded, RecordedMix, ToolSummary, TraceResult};

/// With fewer passes than this in a measurement, the part of a pass at its end shows in the figures.
const FEW_PASSES: f64 = 5.0;

const LEGEND: &str = "\
ALONE, DUE and GOT are percentages of the GPU's time. A job's DUE is its part, by the shares, of what
the driver delivered, and no more than it uses ALONE. SPEED is against its speed alone, and KEPT
against the lesser of its due and what the driver gave it. THROUGHPUT is the total against the
driver's, and STATUS is how many points `gpoolctl status` was from the truth.";

/// `seconds` is the length of each measurement.
pub fn recorded(recorded: &Recorded, seconds: f64) -> Vec<String> {
    let Recorded { host_times, traces, mixes, summaries, .. } = recorded;
    let mut blocks = vec![LEGEND.to_owned()];
    if *host_times != 1.0 {
        blocks.push(format!("The host's times are multiplied by {host_times}."));
    }
    let header = ["TRACE", "LAUNCHES", "ONE PASS", "ALONE", "SPREAD"];
    blocks.push(table(header, 1..5, traces.iter().map(trace)));
    let longest = traces.iter().max_by(|a, b| a.pass_seconds.total_cmp(&b.pass_seconds));
    blocks.extend(longest.filter(|it| it.pass_seconds * FEW_PASSES > seconds).map(|it| {
        let (name, wanted) = (printable(&it.trace), (it.pass_seconds * FEW_PASSES).ceil());
        format!(
            "A measurement holds few passes of {name}. For steadier figures, use --for {wanted}s."
        )
    }));
    let header =
        ["JOB", "SHARE", "ALONE", "DUE", "TOOL", "GOT", "SPEED", "KEPT", "THROUGHPUT", "STATUS"];
    blocks.extend(mixes.iter().map(|each| table(header, 1..10, mix(each).into_iter())));
    if mixes.len() > 1 {
        // The driver is what the others are measured against.
        let rows = summaries.iter().skip(1).flat_map(summary);
        blocks.push(table([&format!("OVER {} MIXES", mixes.len()), "TOOL", "VALUE"], 2..3, rows));
    }
    blocks
}

fn trace(TraceResult { trace, launches, pass_seconds, alone, .. }: &TraceResult) -> [String; 5] {
    let pass = format!("{:.1} ms", 1000.0 * pass_seconds);
    [trace.clone(), launches.to_string(), pass, points([alone.mean]), points([alone.range()])]
}

/// A row for each job under each tool, and then the totals.
fn mix(RecordedMix { jobs, outcomes, .. }: &RecordedMix) -> Vec<[String; 10]> {
    let mut rows = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        let mut first =
            Some([job.trace.clone(), percent(job.share), points([job.alone]), points([job.due])]);
        for outcome in outcomes {
            let [name, share, alone, due] = first.take().unwrap_or_default();
            let (tool, got) = (outcome.tool.clone(), points([outcome.got[index].mean]));
            let [speed, kept] = [outcome.speed[index], outcome.verdict.kept[index]].map(percent);
            rows.push([
                name,
                share,
                alone,
                due,
                tool,
                got,
                speed,
                kept,
                String::new(),
                String::new(),
            ]);
        }
    }
    for (index, outcome) in outcomes.iter().enumerate() {
        let mut row = <[String; 10]>::default();
        row[0] = if index == 0 { "together" } else { "" }.into();
        (row[4], row[5]) = (outcome.tool.clone(), points([outcome.total.mean]));
        row[8] = percent(outcome.verdict.throughput);
        row[9] = outcome.status_error.map_or("-".into(), |error| points([error]));
        rows.push(row);
    }
    rows
}

fn summary(ToolSummary { tool, summary: it }: &ToolSummary) -> [[String; 3]; 9] {
    let part = |value: Option<f64>| value.map_or("-".into(), percent);
    [
        ("Worst throughput", part(it.worst_throughput)),
        ("  where the driver leaves no job 4 points short", part(it.worst_throughput_where_fair)),
        ("Throughput that nine mixes in ten reach", part(it.throughput_of_nine_in_ten)),
        ("Mixes under 98% throughput", it.mixes_losing_throughput.to_string()),
        ("Least that a job kept", part(it.worst_job)),
        ("  allowing it half a point", part(it.worst_job_with_allowance)),
        ("Mixes in which a job kept under 98%", it.mixes_hurting_a_job.to_string()),
        ("  allowing it half a point", it.mixes_hurting_a_job_with_allowance.to_string()),
        ("Distance closed, from the driver's split to the due one", part(it.distance_closed)),
    ]
    .map(|(measure, value)| [measure.into(), tool.clone(), value])
}

fn percent(fraction: f64) -> String {
    points([fraction]) + "%"
}
