//! Rows and columns, however they were saved.

use std::ops::Range;

use anyhow::{Context, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

/// How far down the header can be, in lines that are not blank.
const DEEPEST_HEADER: usize = 50;

/// Columns that hold users' text. sacct does not quote it, so it can have the separator in it.
const FREE_TEXT: [&str; 8] = [
    "jobname",
    "comment",
    "admincomment",
    "systemcomment",
    "workdir",
    "submitline",
    "constraints",
    "extra",
];

pub struct Table<'a> {
    /// From the header on.
    text: &'a str,
    /// The header's line.
    line: u64,
    separator: u8,
    header: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    index: usize,
    name: &'a str,
}

pub struct Row<'a> {
    cells: &'a StringRecord,
    /// How many separators are users' text, and the columns that they could be in.
    surplus: usize,
    free: &'a Range<usize>,
}

impl<'a> Table<'a> {
    /// The table whose header has at least two of these columns.
    pub fn find(text: &'a str, known: &[&str]) -> Option<Self> {
        let ends =
            text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
        let starts = [0].into_iter().chain(ends.map(|(at, _)| at + 1));
        let lines = starts.zip(1..).map(|(start, line)| (&text[start..], line));
        let is_filled = |(text, _): &(&str, u64)| !text.starts_with(['\n', '\r']);
        let readings = |(text, line): (&'a str, u64)| {
            let first = text.split(['\n', '\r']).next().unwrap_or_default();
            b"|,;\t".iter().map(move |&separator| {
                let header =
                    first.split(char::from(separator)).map(|it| it.trim().trim_matches('"').into());
                Self { text, line, separator, header: header.collect() }
            })
        };
        let is_it =
            |table: &Self| known.iter().filter(|name| table.column(name).is_some()).count() >= 2;
        lines.filter(is_filled).take(DEEPEST_HEADER).flat_map(readings).find(is_it)
    }

    pub fn column(&self, name: &str) -> Option<Column<'_>> {
        let index = self.header.iter().position(|it| plain(it) == plain(name))?;
        Some(Column { index, name: &self.header[index] })
    }

    /// The first of these columns that it has.
    pub fn require(&self, names: &[&str]) -> anyhow::Result<Column<'_>> {
        let found = names.iter().find_map(|name| self.column(name));
        found.with_context(|| {
            format!("line {}: the header has no {} column", self.line, names.join(" or "))
        })
    }

    /// Blank rows, comments and copies of the header are passed over.
    pub fn for_each(
        &self,
        mut take: impl FnMut(&Row<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let is_quoted = self.separator != b'|' || self.text.starts_with('"');
        let mut reader = ReaderBuilder::new()
            .delimiter(self.separator)
            .quoting(is_quoted)
            .flexible(true)
            .from_reader(self.text.as_bytes());
        let free =
            || (0..self.header.len()).filter(|at| FREE_TEXT.contains(&&*plain(&self.header[*at])));
        let free = free().next().unwrap_or(0)..free().next_back().map_or(0, |last| last + 1);
        let named =
            self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);

        let mut cells = StringRecord::new();
        while reader.read_record(&mut cells)? {
            let first = cells[0].trim().trim_start_matches('\u{feff}');
            let is_header =
                first == self.header[0] && cells.get(1).map(str::trim) == Some(&self.header[1]);
            if is_header || first.starts_with('#') || cells.iter().all(|it| it.trim().is_empty()) {
                continue;
            }
            let mut read = || {
                let surplus = cells.len().saturating_sub(self.header.len());
                let is_padded = cells.iter().skip(self.header.len()).all(|it| it.trim().is_empty());
                let is_text = !free.is_empty() && self.separator == b'|';
                if cells.len() < named || !(is_padded || is_text) {
                    bail!(
                        "it has {} fields, and the header has {named}. Is the file cut short, or is \
                         there a line break or a {:?} inside a field?",
                        cells.len(),
                        char::from(self.separator)
                    );
                }
                take(&Row {
                    cells: &cells,
                    surplus: if is_text { surplus } else { 0 },
                    free: &free,
                })
            };
            read().with_context(|| format!("line {}", self.line_of(&cells)))?;
        }
        Ok(())
    }

    /// The reader's own count leaves out the blank lines before a row, and knows only one line ending.
    fn line_of(&self, cells: &StringRecord) -> u64 {
        let from = cells.position().map_or(0, |position| position.byte() as usize);
        let start = self.text.len() - self.text[from..].trim_start_matches(['\r', '\n']).len();
        let before = &self.text[..start];
        self.line + (before.matches(['\r', '\n']).count() - before.matches("\r\n").count()) as u64
    }
}

impl Row<'_> {
    /// A cell, as `parse` reads it. An error from `parse` says what the cell should have been.
    pub fn get<'a, T>(
        &'a self,
        column: Column<'_>,
        parse: impl FnOnce(&'a str) -> Result<T, &'static str>,
    ) -> anyhow::Result<T> {
        ensure!(
            self.surplus == 0 || !self.free.contains(&column.index),
            "a field has a | in it, so {} cannot be found. Leave the columns of text out",
            column.name
        );
        let shift = if column.index >= self.free.end { self.surplus } else { 0 };
        let cell = self.cells[column.index + shift].trim();
        parse(cell).map_err(|wanted| {
            anyhow!(
                "{} is {:?}, which is not {wanted}",
                column.name,
                cell.chars().take(80).collect::<String>()
            )
        })
    }

    /// The same, for a column that the table need not have.
    pub fn find<'a, T>(
        &'a self,
        column: Option<Column<'_>>,
        parse: impl FnOnce(&'a str) -> Result<Option<T>, &'static str>,
    ) -> anyhow::Result<Option<T>> {
        column.map_or(Ok(None), |column| self.get(column, parse))
    }
}

fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
