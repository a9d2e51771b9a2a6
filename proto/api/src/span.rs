//! Lengths of time from seconds to years, as people write them.

use std::time::Duration;

pub const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    if text.contains('M') {
        return Err("M could mean minutes or months; write 30m or 30d");
    }
    let span = humantime::parse_duration(text.trim()).ok();
    span.filter(|span| !span.is_zero() && *span <= LONGEST)
        .ok_or("write a time of up to ten years, with its unit: 90s, 30m, 12h or 7d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_a_plain_unit_and_is_neither_nothing_nor_absurd() {
        let seconds =
            ["90s", "1h30m", "1.5h", "7d", "2 weeks"].map(|it| parse(it).unwrap().as_secs());
        assert_eq!(seconds, [90, 5400, 5400, 604_800, 1_209_600]);
        for text in ["", "12", "0s", "-1h", "5M", "11y", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
