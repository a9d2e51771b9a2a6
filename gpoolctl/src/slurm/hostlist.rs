//! Slurm's short form for lists of names, such as `gpu[01-04,09],login1` or `/dev/nvidia[0-3]`.

use anyhow::{Context, ensure};

const MOST_NAMES: usize = 1 << 20;

pub fn expand(list: &str) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for pattern in split(list) {
        add("", pattern, &mut names).with_context(|| format!("{list:?} is not a list of names"))?;
    }
    Ok(names)
}

pub fn contains(list: &str, name: &str) -> bool {
    expand(list).is_ok_and(|names| names.iter().any(|it| it == name))
}

/// Splits at the commas that are outside brackets of either kind.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_boundary = move |c| {
        depth += i32::from("[(".contains(c)) - i32::from("])".contains(c));
        c == ',' && depth == 0
    };
    list.split(is_boundary).filter(|item| !item.is_empty())
}

fn add(prefix: &str, pattern: &str, names: &mut Vec<String>) -> anyhow::Result<()> {
    let Some((head, rest)) = pattern.split_once('[') else {
        ensure!(names.len() < MOST_NAMES, "it is too long");
        names.push(format!("{prefix}{pattern}"));
        return Ok(());
    };
    let (ranges, tail) = rest.split_once(']').context("a ] is missing")?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for number in first.parse::<u64>()?..=last.parse()? {
            add(&format!("{prefix}{head}{number:0width$}", width = first.len()), tail, names)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_order_and_padding() {
        assert_eq!(expand("g[08-10,3],x").unwrap(), ["g08", "g09", "g10", "g3", "x"]);
        assert_eq!(expand("r[1-2]n[1-2]b").unwrap(), ["r1n1b", "r1n2b", "r2n1b", "r2n2b"]);
        assert!(["g[1", "g[a]", "g[0-99999999]"].iter().all(|list| expand(list).is_err()));
    }
}
