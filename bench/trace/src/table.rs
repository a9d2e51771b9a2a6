//! A trace as a table, with a row for each call.

use std::fmt::Write;

use anyhow::ensure;
use gpool_table::Table;

use crate::{Call, Cause, MAX_CALLS, Op};

const COLUMNS: [&str; 5] = ["op", "host_us", "function", "blocks", "gpu_us"];
const OPS: [(Op, &str); 3] = [(Op::Kernel, "kernel"), (Op::Graph, "graph"), (Op::Sync, "sync")];
/// What spreadsheets in some languages put between thousands.
const THOUSANDS_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

pub fn read(text: &str) -> Result<Vec<Call>, Cause> {
    let table = Table::find(text, &COLUMNS).ok_or(Cause::UnknownForm)?;
    calls(&table).map_err(|error| Cause::Malformed(format!("{error:#}")))
}

pub fn write(calls: &[Call]) -> String {
    let mut text = COLUMNS.join(",") + "\n";
    for Call { op, host, function, blocks, gpu } in calls {
        let (_, op) = OPS.iter().find(|(known, _)| known == op).expect("every op has a name");
        let [host, gpu] = [host, gpu].map(|time| *time as f64 / 1000.0);
        writeln!(text, "{op},{host},{function},{blocks},{gpu}").expect("a string takes any text");
    }
    text
}

fn calls(table: &Table<'_>) -> anyhow::Result<Vec<Call>> {
    let [op, host, function, blocks, gpu] = COLUMNS.map(|name| table.require(&[name]));
    let (op, host, function, blocks, gpu) = (op?, host?, function?, blocks?, gpu?);
    let mut calls = Vec::new();
    table.for_each(|row| {
        ensure!(calls.len() < MAX_CALLS, Cause::TooManyCalls);
        let (op, host) = (row.get(op, operation)?, row.get(host, time)?);
        calls.push(match op {
            Op::Sync => row.get(gpu, no_time).map(|()| Call::sync(host))?,
            Op::Kernel | Op::Graph => Call {
                op,
                host,
                function: row.get(function, count)?,
                blocks: row.get(blocks, count)?,
                gpu: row.get(gpu, time)?,
            },
        });
        Ok(())
    })?;
    Ok(calls)
}

fn operation(cell: &str) -> Result<Op, &'static str> {
    let found = OPS.iter().find(|(_, name)| cell.eq_ignore_ascii_case(name));
    found.map(|(op, _)| *op).ok_or("kernel, graph or sync")
}

fn time(cell: &str) -> Result<u64, &'static str> {
    const WANTED: &str = "a time in microseconds, from 0 to 60000000";
    let cell = &*cell.replace(THOUSANDS_SPACES, "");
    let plain = match (cell.rfind(','), cell.rfind('.')) {
        (None, _) => cell.into(),
        (Some(comma), Some(point)) if comma < point => cell.replace(',', ""),
        (Some(_), Some(_)) => cell.replace('.', "").replace(',', "."),
        (Some(_), None) if is_grouped(cell, ',') => {
            return Err("clear: its comma could mark decimals or thousands. Write 1.234 or 1234");
        }
        (Some(_), None) => cell.replace(',', "."),
    };
    plain.parse().ok().and_then(crate::nanoseconds).ok_or(WANTED)
}

fn no_time(cell: &str) -> Result<(), &'static str> {
    let is_none = cell.is_empty() || time(cell) == Ok(0);
    is_none.then_some(()).ok_or("0, as it must be for a sync")
}

fn count(cell: &str) -> Result<u32, &'static str> {
    let cell = &*cell.replace(THOUSANDS_SPACES, "");
    let plain = match [',', '.'].into_iter().find(|mark| is_grouped(cell, *mark)) {
        // 12.000 could be twelve, and it does no harm: counts only tell kernels apart.
        Some(mark) => cell.replace(mark, ""),
        None => cell.replace(',', "."),
    };
    let is_whole = |n: &f64| n.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(n);
    let number = plain.parse().ok().filter(is_whole);
    number.map(|number| number as u32).ok_or("a whole number from 0 to 4294967295")
}

/// Whether `mark` could be separating thousands in it.
fn is_grouped(cell: &str, mark: char) -> bool {
    cell.split_once(mark).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.split(mark).all(|group| group.len() == 3)
    })
}
