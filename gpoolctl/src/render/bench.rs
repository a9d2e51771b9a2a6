use super::recorded::recorded;
use super::{printable, table, which_gpu};
use crate::bench::Part;
use crate::bench::report::{Figure, MixResult, Outcome, Report, Section};

const LEGEND: &str = "
GOT and TOTAL are percentages of the GPU's time, and SPREAD their widest range over the repeats.
ERROR is the worst job's distance from the ideal, in points of the time delivered; IN 1 S is
the same in the worst second; and STATUS is how far `gpoolctl status` was from the truth.";

pub fn heading(report: &Report, parts: &[Part]) -> String {
    let Report { gpu, processor, cores, seconds, repeats, .. } = report;
    let gpu = which_gpu(gpu, report.simulated);
    // The traces have a legend of their own.
    let legend = if parts == [Part::Traces] { "" } else { LEGEND };
    format!(
        "{gpu}\nHost: {}, {cores} cores. Each figure is from {repeats} × {seconds} s.{legend}",
        printable(processor)
    )
}

pub fn section(section: &Section, report: &Report) -> String {
    let label = |name: &str, simulated| match simulated && !report.simulated {
        true => format!("{name} (simulated)"),
        false => name.into(),
    };
    let mix = |mix: &MixResult| {
        let ideal = points(mix.jobs.iter().map(|job| job.ideal));
        let mut first = Some([label(&mix.mix, mix.simulated), ideal]);
        mix.outcomes
            .iter()
            .map(|each| outcome(first.take().unwrap_or_default(), each))
            .collect::<Vec<_>>()
    };
    let figure = |Figure { measure, tool, simulated, value, unit }: &Figure| {
        let [mean, range] = [value.mean, value.range()].map(|value| format!("{value:.2}"));
        [label(measure, *simulated), tool.clone(), mean, range, unit.to_string()]
    };

    let mut tables = Vec::new();
    if !section.mixes.is_empty() {
        let header = [
            "MIX",
            "IDEAL",
            "TOOL",
            "GOT",
            "TOTAL",
            "SPREAD",
            "OF DRIVER",
            "ERROR",
            "IN 1 S",
            "STATUS",
        ];
        tables.push(table(header, 4..10, section.mixes.iter().flat_map(mix)));
    }
    if !section.figures.is_empty() {
        let header = ["MEASURE", "TOOL", "VALUE", "SPREAD", "UNIT"];
        tables.push(table(header, 2..4, section.figures.iter().map(figure)));
    }
    tables.extend(section.recorded.iter().flat_map(|results| recorded(results, report.seconds)));
    tables.iter().map(|table| format!("\n{table}\n")).collect()
}

fn outcome([mix, ideal]: [String; 2], outcome: &Outcome) -> [String; 10] {
    let ranges = outcome.got.iter().chain([&outcome.total]).map(|spread| spread.range());
    [
        mix,
        ideal,
        outcome.tool.clone(),
        points(outcome.got.iter().map(|got| got.mean)),
        points([outcome.total.mean]),
        points([ranges.fold(0.0, f64::max)]),
        points([outcome.of_driver]) + "%",
        points([outcome.share_error]),
        points([outcome.worst_second]),
        outcome.status_error.map_or("-".into(), |error| points([error])),
    ]
}

pub(super) fn points(fractions: impl IntoIterator<Item = f64>) -> String {
    let each = fractions.into_iter().map(|fraction| format!("{:.1}", 100.0 * fraction));
    each.collect::<Vec<_>>().join("/")
}
