//! Figures and text in a few columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Pads text to a width, or cuts it and ends it with `~`.
pub fn fit(text: &str, width: usize) -> String {
    let mut fitted = String::from(text);
    if text.trim_end().width() > width {
        let mut taken = 0;
        let fits = |c: &char| {
            taken += c.width().unwrap_or(0);
            taken < width
        };
        fitted = text.chars().take_while(fits).chain((width > 0).then_some('~')).collect();
    }
    let fitted = fitted.trim_end();
    format!("{fitted}{}", " ".repeat(width.saturating_sub(fitted.width())))
}

/// Every line has the first one's indent.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let indent = &text[..text.len() - text.trim_start().len()];
    let mut lines = vec![String::new()];
    for word in text.split_inclusive(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + word.trim_end().width() <= width => *line += word,
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}

/// The time used, with a `|` where the share ends.
pub fn bar(used: f64, share: f64, width: usize, is_ascii: bool) -> String {
    let [full, empty] = if is_ascii { ['#', '.'] } else { ['■', '·'] };
    let cells = |part: f64| (part.clamp(0.0, 1.0) * (width - 1) as f64).round() as usize;
    let mut bar: Vec<_> =
        (0..width - 1).map(|at| if at < cells(used) { full } else { empty }).collect();
    bar.insert(cells(share), '|');
    bar.into_iter().collect()
}

/// A second to a column, with the newest at the right. Only a second with no use at all is blank.
pub fn sparkline(history: &[f32], width: usize, is_ascii: bool) -> String {
    let levels: Vec<_> = if is_ascii { " _.-=+*%#" } else { " ▁▂▃▄▅▆▇█" }.chars().collect();
    let level =
        |part: &f32| levels[((part * 8.0).round() as usize).clamp(usize::from(*part > 0.0), 8)];
    let line: String = history[history.len().saturating_sub(width)..].iter().map(level).collect();
    format!("{line:>width$}")
}

/// In four columns.
pub fn short_size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 30) {
        0.0 => "0".into(),
        gib if gib * 1024.0 < 999.5 => format!("{:.0}M", gib * 1024.0),
        gib if gib < 9.95 => format!("{gib:.1}G"),
        gib => format!("{gib:.0}G"),
    }
}

pub fn short_span(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
