//! The daemon's answers as text for people. Nothing here fetches or prints.

mod change;
mod status;

use std::ops::Range;

use comfy_table::{CellAlignment, Table, presets};

pub use self::change::change;
pub use self::status::status;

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

/// Text with nothing in it that a terminal would act on.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}
