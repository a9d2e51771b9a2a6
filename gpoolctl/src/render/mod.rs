//! The daemon's answers as text for people. Nothing here fetches or prints.

pub mod bench;
mod change;
mod chart;
mod gpu;
mod replay;
mod slurm;
mod status;

use std::ops::Range;

use comfy_table::{CellAlignment, Table, presets};

pub use self::change::change;
pub use self::chart::chart;
pub use self::gpu::closure;
pub use self::replay::replay;
pub use self::slurm::{run, snippets};
pub use self::status::status;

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

/// Columns with two spaces between them and no rules. Those in `numeric` are set to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    numeric: Range<usize>,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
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

/// Text with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}
