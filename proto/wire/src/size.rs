//! Sizes as people read them. The shim, the daemon and the CLI all word them the same way.

use std::fmt;

/// A number of bytes, displayed in powers of 1024 with at most two decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|(shift, _)| self.0 >> shift > 0)
            .unwrap_or((0, "B"));
        // Rounded down, so that a size quoted as free is one that can be asked for.
        let hundredths = (u128::from(self.0) * 100) >> shift;
        match (hundredths / 100, hundredths % 100) {
            (whole, part) if part == 0 || whole >= 100 => write!(f, "{whole} {unit}"),
            (whole, part) if part % 10 == 0 => write!(f, "{whole}.{} {unit}", part / 10),
            (whole, part) => write!(f, "{whole}.{part:02} {unit}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_short_and_never_rounded_up() {
        let shown = [0, 1023, 3 << 29, (2 << 30) - 1, (300 << 20) + 900_000, 1075 << 20]
            .map(|bytes| Bytes(bytes).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "1.5 GiB", "1.99 GiB", "300 MiB", "1.04 GiB"]);
    }
}
