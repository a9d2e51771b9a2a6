//! A replay as an SVG chart: two panels over one axis of time. It holds no text from the trace.

use gpool_replay::{Moment, Outcome, Report};

use super::span;

const LEFT: f64 = 64.0;
const WIDTH: f64 = 672.0;
const HEIGHT: f64 = 140.0;

/// The lines differ by more than colour.
const STYLES: [(&str, &str); 2] = [
    ("Whole GPUs", r##"stroke="#d55e00" stroke-dasharray="5 3""##),
    ("Sharing", r##"stroke="#0072b2""##),
];

pub fn chart(report: &Report) -> String {
    let outcomes = [&report.whole, &report.sharing];
    let title = format!("{} jobs on {} GPUs (simulated)", report.jobs, report.gpus);
    let legend = STYLES.iter().zip(outcomes).zip([LEFT, LEFT + WIDTH / 2.0]).map(
        |(((name, style), outcome), x)| {
            let label = format!("{name}: mean wait {}", span(outcome.mean_wait_seconds));
            format!(r#"<path d="M{x} 46h28" stroke-width="2" {style}/>"#)
                + &text(x + 36.0, 50.0, "start", &label)
        },
    );
    let longest = report.whole.makespan_seconds.max(report.sharing.makespan_seconds).max(1.0);
    let units = [(86_400.0, "Days"), (3600.0, "Hours"), (60.0, "Minutes")];
    let (unit, units) =
        units.into_iter().find(|(unit, _)| longest > 3.0 * unit).unwrap_or((1.0, "Seconds"));
    let across = ticks(longest / unit)
        .map(|at| text(LEFT + WIDTH * at * unit / longest, 436.0, "middle", &label(at)));

    let mut parts = vec![
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 470" font-family="sans-serif" font-size="13" fill="#222">"##.into(),
        format!(r#"<title>{title}</title><rect width="760" height="470" fill="white"/>"#),
        format!(r#"<text x="{LEFT}" y="24" font-size="16" font-weight="bold">{title}</text>"#),
        panel("Jobs waiting", 230.0, outcomes, longest, |moment| moment.jobs_waiting),
        panel("GPUs with a job", 416.0, outcomes, longest, |moment| moment.gpus_held),
        text(LEFT + WIDTH / 2.0, 458.0, "middle", &format!("{units} since the first job arrived")),
    ];
    parts.extend(legend.chain(across));
    parts.join("\n") + "\n</svg>\n"
}

fn panel(
    name: &str,
    bottom: f64,
    outcomes: [&Outcome; 2],
    longest: f64,
    value: fn(&Moment) -> f64,
) -> String {
    let most = outcomes.iter().flat_map(|it| &it.timeline).map(value).fold(1.0, f64::max);
    let y = |value: f64| bottom - HEIGHT * value / most;
    let grid = ticks(most).map(|at| {
        format!(r##"<path d="M{LEFT} {:.1}h{WIDTH}" stroke="#ddd"/>"##, y(at))
            + &text(LEFT - 8.0, y(at) + 4.0, "end", &label(at))
    });
    let lines = STYLES.iter().zip(outcomes).map(|((_, style), outcome)| {
        let point = |moment: &Moment| {
            format!("{:.1},{:.1}", LEFT + WIDTH * moment.seconds / longest, y(value(moment)))
        };
        let points: Vec<_> = outcome.timeline.iter().map(point).collect();
        format!(r#"<polyline fill="none" stroke-width="2" {style} points="{}"/>"#, points.join(" "))
    });
    let parts =
        [text(LEFT, bottom - HEIGHT - 10.0, "start", name)].into_iter().chain(grid).chain(lines);
    parts.collect::<Vec<_>>().join("\n")
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}

/// Round numbers from 0 up to `most`, which is at least 1.
fn ticks(most: f64) -> impl Iterator<Item = f64> {
    let power = 10_f64.powf((most / 6.0).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|step| most / step <= 6.0);
    let step = step.unwrap_or(10.0 * power);
    (0..=(most / step + 1e-6) as u32).map(move |number| f64::from(number) * step)
}

fn label(number: f64) -> String {
    ((number * 10.0).round() / 10.0).to_string()
}
