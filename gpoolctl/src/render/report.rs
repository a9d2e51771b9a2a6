use std::time::{Duration, UNIX_EPOCH};

use gpool_api::v1;
use gpool_wire::size::Bytes;

use super::{span, table, whole_percent};

pub fn report(report: &v1::Report) -> String {
    let since = minute(report.since);
    if report.rows.is_empty() {
        return format!("No job has run since {since} UTC.");
    }
    let or_dash = |text: Option<&str>| text.filter(|it| !it.is_empty()).unwrap_or("-").to_owned();
    let figures = |row: &v1::ReportRow| {
        let (used, reserved) = (row.gpu_seconds, Some(row.reserved_seconds).filter(|it| *it > 0.0));
        let [of_it, reserved] = [reserved.map(|it| whole_percent(used / it)), reserved.map(span)];
        let [of_it, reserved] = [of_it, reserved].map(|it| it.unwrap_or("-".into()));
        let peak = Bytes(row.peak_memory_bytes).to_string();
        [span(used), reserved, of_it, span(row.waiting_seconds), span(row.queued_seconds), peak]
    };
    let [a, b, c, d, e, f] = ["USED", "RESERVED", "USED/RES", "WAITING", "QUEUED", "PEAK MEMORY"];
    let table = if report.by == "job" {
        let row = |row: &v1::ReportRow| {
            let ([a, b, c, d, e, f], user) = (figures(row), or_dash(row.user.as_deref()));
            let lasted = row
                .ended
                .map_or("running".into(), |end| span(end.saturating_sub(row.started) as f64));
            [row.name.clone(), user, gpus(row), minute(row.started), lasted, a, b, c, d, e, f]
        };
        let header = ["JOB", "USER", "GPU", "STARTED", "LASTED", a, b, c, d, e, f];
        table(header, 4..11, report.rows.iter().map(row))
    } else {
        let row = |row: &v1::ReportRow| {
            let [a, b, c, d, e, f] = figures(row);
            [or_dash(Some(&row.name)), row.jobs.to_string(), a, b, c, d, e, f]
        };
        table(
            [&report.by.to_uppercase(), "JOBS", a, b, c, d, e, f],
            1..8,
            report.rows.iter().map(row),
        )
    };
    format!("GPU time since {since} UTC\n{table}")
}

pub fn report_csv(report: &v1::Report) -> anyhow::Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let header = "name,user,group,gpus,jobs,started,ended,gpu_seconds,reserved_seconds,waiting_seconds,\
                  queued_seconds,peak_memory_bytes";
    csv.write_record(header.split(','))?;
    for row in &report.rows {
        let [name, user, group] = [Some(&row.name), row.user.as_ref(), row.group.as_ref()]
            .map(|it| it.map(|it| as_text(it)));
        csv.serialize((
            (name, user, group, gpus(row).replace(',', " "), row.jobs),
            (moment(row.started), row.ended.map(moment)),
            (row.gpu_seconds, row.reserved_seconds, row.waiting_seconds, row.queued_seconds),
            row.peak_memory_bytes,
        ))?;
    }
    Ok(csv.into_inner()?)
}

/// A spreadsheet would take a name that starts with one of these for a formula.
fn as_text(name: &str) -> String {
    let mark = if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    format!("{mark}{name}")
}

fn gpus(row: &v1::ReportRow) -> String {
    row.gpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

fn moment(seconds: u64) -> String {
    const LAST_WITH_FOUR_DIGITS: u64 = 253_402_300_799;
    let moment = UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_WITH_FOUR_DIGITS));
    humantime::format_rfc3339_seconds(moment).to_string()
}

fn minute(seconds: u64) -> String {
    moment(seconds)[..16].replace('T', " ")
}
