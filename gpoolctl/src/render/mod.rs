//! The daemon's answers as text for people. Nothing here fetches or prints.

pub mod bench;
mod change;
mod chart;
mod gpu;
mod queue;
mod recorded;
mod replay;
mod report;
mod slurm;
mod status;
mod table;
pub mod top;
mod why;

pub use self::change::change;
pub use self::chart::chart;
pub use self::gpu::closure;
pub use self::queue::queue;
pub use self::replay::replay;
pub use self::report::{report, report_csv};
pub use self::slurm::{run, snippets};
pub use self::status::status;
pub use self::table::table;
pub use self::why::why;

/// What measured figures were measured on.
pub fn which_gpu(name: &str, simulated: bool) -> String {
    match simulated {
        true => "This is a simulated GPU, and every figure below is simulated.".into(),
        false => format!(
            "This is a real GPU: {}. Other work on it will change the figures.",
            printable(name)
        ),
    }
}

/// A length of time, in its two largest units.
pub fn span(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        ..60 => format!("{seconds:.1}s"),
        60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        3600..86_400 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        _ => format!("{}d {}h", whole / 86_400, whole % 86_400 / 3600),
    }
}

/// A user, and their group if they have one.
fn owner(user: &str, group: Option<&str>) -> String {
    group.map_or(user.into(), |group| format!("{user} ({group})"))
}

/// A measured part of the time.
fn whole_percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

/// Text with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}
