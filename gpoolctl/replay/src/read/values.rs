//! What is in a cell. `None` is a value that the trace does not know.

use std::time::UNIX_EPOCH;

type Read<T> = Result<Option<T>, &'static str>;

/// Any more would lose whole seconds in sums.
const LARGEST: f64 = 1e12;

pub fn is_unknown(cell: &str) -> bool {
    ["", "unknown", "none", "n/a", "na", "nan", "null", "-"]
        .iter()
        .any(|it| cell.eq_ignore_ascii_case(it))
}

pub fn number(cell: &str) -> Read<f64> {
    let number = cell.parse().ok().filter(|number| (0.0..LARGEST).contains(number));
    match is_unknown(cell) {
        true => Ok(None),
        false => number.map(Some).ok_or("a number from 0 up, written as 1234 or 1234.5"),
    }
}

pub fn count(cell: &str) -> Read<u32> {
    // 1.000 may be a thousand.
    let is_whole = |number: f64| number.fract() == 0.0 && number < 1e9 && !cell.ends_with(".000");
    match number(cell) {
        Ok(number) if number.is_none_or(is_whole) => Ok(number.map(|number| number as u32)),
        _ => Err("a whole number, written as 1234"),
    }
}

/// Seconds since some moment. Only differences matter, so local times are read as UTC.
pub fn time(cell: &str) -> Read<f64> {
    let read = |text: &str| {
        Some(
            humantime::parse_rfc3339_weak(text)
                .ok()?
                .duration_since(UNIX_EPOCH)
                .ok()?
                .as_secs_f64(),
        )
    };
    let date = read(cell).or_else(|| {
        let zone = cell.rfind(['+', '-']).filter(|at| *at > 15).unwrap_or(cell.len());
        let (local, zone) = cell.split_at(zone);
        let local = local.trim_end().replace('/', "-");
        Some(read(&local).or_else(|| read(&format!("{local}:00")))? - offset(zone)?)
    });
    date.map_or_else(|| number(cell), |date| Ok(Some(date))).map_err(|_| {
        "a time written as 2026-01-31T09:30:00, or in seconds. Unset SLURM_TIME_FORMAT, and keep \
         spreadsheets from rewriting dates"
    })
}

/// `+02:00` or `-0500`, in seconds.
fn offset(zone: &str) -> Option<f64> {
    if zone.is_empty() {
        return Some(0.0);
    }
    let number: i32 = Some(zone.replace(':', "")).filter(|it| it.len() == 5)?.parse().ok()?;
    Some(f64::from(number / 100 * 3600 + number % 100 * 60))
}

/// Slurm's `[days-][hours:]minutes:seconds`.
pub fn elapsed(cell: &str) -> Read<f64> {
    let (days, clock) = cell.split_once('-').unwrap_or(("0", cell));
    let read = || {
        let parts = clock.rsplit(':').zip([1.0, 60.0, 3600.0]).chain([(days, 86_400.0)]);
        let seconds =
            parts.map(|(part, unit)| Some(number(part).ok()?? * unit)).sum::<Option<f64>>();
        seconds.filter(|_| (1..=2).contains(&clock.matches(':').count()))
    };
    match is_unknown(cell) || cell == "INVALID" {
        true => Ok(None),
        false => read().map(Some).ok_or("a duration written as 1-02:03:04"),
    }
}

/// One of Slurm's amounts, such as `36266M`.
pub fn amount(text: &str) -> Option<f64> {
    let digits = text.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
    let power =
        ["", "K", "M", "G", "T", "P"].iter().position(|unit| *unit == &text[digits.len()..])?;
    Some(number(digits).ok()?? * 1024_f64.powi(power as i32))
}
