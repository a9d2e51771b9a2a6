//! Tables. The libraries for them take seconds over the 100,000 rows that a report can have.

use std::iter;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::printable;

/// Columns with two spaces between them and no rules. Those in `numeric` are set to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    numeric: Range<usize>,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = iter::once(header.map(String::from)).chain(rows).collect();
    let widths = rows.iter().fold([0; N], |widths, row| {
        std::array::from_fn(|column| widths[column].max(row[column].width()))
    });
    let mut text = String::new();
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            let spare = widths[column] - cell.width();
            let before = if numeric.contains(&column) { spare } else { 0 };
            text.extend(iter::repeat_n(' ', before));
            text += cell;
            text.extend(iter::repeat_n(' ', spare - before + 2));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text.pop();
    text
}
