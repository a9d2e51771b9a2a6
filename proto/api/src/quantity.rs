//! Shares and sizes, as people write them.

use std::fmt;
use std::str::FromStr;

use crate::v1;

const MILLION: u32 = 1_000_000;

/// Why some text is not a share or a size. The caller names the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("it is not a share; write one as 30%, 0.3 or 1/4")]
    NotAShare,
    #[error("it could mean 1% or the whole GPU; write 1% or 100%")]
    AmbiguousOne,
    #[error("it is more than the whole GPU; the most is 100%")]
    MoreThanAll,
    #[error("it is too small; the least is 0.1% (to hold a job, use `gpoolctl pause`)")]
    TooSmall,
    #[error("it is not a size; write one as 12G, 512M, 1.5G or 25%")]
    NotASize,
    #[error("a size needs a unit; write it as 12G, 512M or 25%")]
    NoUnit,
}

/// A part of a GPU, from 0.1% to all of it, exact to a millionth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u32);

impl Share {
    pub const EIGHTH: Self = Self(MILLION / 8);
    pub const QUARTER: Self = Self(MILLION / 4);
    pub const HALF: Self = Self(MILLION / 2);
    pub const ALL: Self = Self(MILLION);

    pub fn from_fraction(fraction: f64) -> Result<Self, Invalid> {
        match (fraction * f64::from(MILLION)).round() {
            millionths if millionths.is_nan() => Err(Invalid::NotAShare),
            millionths if millionths > f64::from(MILLION) => Err(Invalid::MoreThanAll),
            millionths if millionths < 1000.0 => Err(Invalid::TooSmall),
            millionths => Ok(Self(millionths as u32)),
        }
    }

    /// The nearest share that is no larger, so that six sixths fit on one GPU, or else the smallest.
    pub fn at_most(fraction: f64) -> Self {
        Self(((fraction * f64::from(MILLION) + 1e-6) as u32).clamp(1000, MILLION))
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(MILLION)
    }

    pub fn millionths(self) -> u32 {
        self.0
    }

    /// This part of `whole`, rounded down.
    pub fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0) / u128::from(MILLION)) as u64
    }
}

impl FromStr for Share {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let number = |text| decimal(text).ok_or(Invalid::NotAShare);
        let fraction = if let Some(percent) = text.strip_suffix('%') {
            number(percent)? / 100.0
        } else if let Some((part, whole)) = text.split_once('/') {
            match number(whole)? {
                0.0 => return Err(Invalid::NotAShare),
                // Rounded down, so that six sixths fit on one GPU.
                whole => (number(part)? * 1e6 / whole + 1e-6).floor() / 1e6,
            }
        } else {
            match number(text)? {
                1.0 => return Err(Invalid::AmbiguousOne),
                fraction if fraction < 1.0 => fraction,
                percent => percent / 100.0,
            }
        };
        Self::from_fraction(fraction)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Percent(self.fraction()).fmt(f)
    }
}

/// A fraction, displayed as a percentage with at most one decimal.
#[derive(Debug)]
pub struct Percent(pub f64);

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1000.0).round() / 10.0)
    }
}

/// An amount of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Bytes(u64),
    /// A part of each GPU's usable memory.
    Part(Share),
}

impl Size {
    pub fn bytes(self, usable: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Part(part) => part.of(usable),
        }
    }

    pub fn to_message(size: Option<Self>) -> v1::Size {
        let amount = size.map(|size| match size {
            Self::Bytes(bytes) => v1::size::Amount::Bytes(bytes),
            Self::Part(part) => v1::size::Amount::Fraction(part.fraction()),
        });
        v1::Size { amount }
    }

    pub fn from_message(size: v1::Size) -> Result<Option<Self>, Invalid> {
        let read = |amount| match amount {
            v1::size::Amount::Bytes(bytes) => Ok(Self::Bytes(bytes)),
            v1::size::Amount::Fraction(fraction) => Share::from_fraction(fraction).map(Self::Part),
        };
        size.amount.map(read).transpose()
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.contains(['%', '/']) {
            return text.parse().map(Self::Part).map_err(|invalid| match invalid {
                Invalid::MoreThanAll => invalid,
                _ => Invalid::NotASize,
            });
        }
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let number = decimal(number).ok_or(Invalid::NotASize)?;
        let shift = match unit.to_ascii_lowercase().as_str() {
            "" => return Err(Invalid::NoUnit),
            "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return Err(Invalid::NotASize),
        };
        let bytes = number * (1u64 << shift) as f64;
        if bytes >= i64::MAX as f64 {
            return Err(Invalid::NotASize);
        }
        Ok(Self::Bytes(bytes as u64))
    }
}

/// Digits and at most one point: none of the signs, exponents and words that `f64` accepts.
fn decimal(text: &str) -> Option<f64> {
    let text = text.trim();
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_in_every_spelling() {
        for (text, millionths) in [
            ("30%", 300_000),
            ("12.5%", 125_000),
            ("0.3", 300_000),
            (".5", 500_000),
            ("1/4", 250_000),
            ("1/6", 166_666),
            ("7/100", 70_000),
            ("30", 300_000),
            (" 30 % ", 300_000),
            ("1%", 10_000),
            ("100", 1_000_000),
            ("1/1", 1_000_000),
        ] {
            assert_eq!(text.parse(), Ok(Share(millionths)), "{text}");
        }
    }

    #[test]
    fn bad_shares_say_why() {
        use Invalid::*;
        for (texts, why) in [
            (&["abc", "", "%", "-5%", "NaN", "inf", "1e1", "1/0", "0,3", "3%%"][..], NotAShare),
            (&["1", "1.0"], AmbiguousOne),
            (&["130%", "101", "5/4"], MoreThanAll),
            (&["0", "0%", "0.01%"], TooSmall),
        ] {
            for text in texts {
                assert_eq!(text.parse::<Share>().as_ref(), Err(&why), "{text}");
            }
        }
        assert_eq!(Share::from_fraction(f64::NAN), Err(NotAShare));
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for text in ["12G", "12GB", "12GiB", "12g", "12 GiB", "12Gi", "12288M"] {
            assert_eq!(text.parse(), Ok(Size::Bytes(12 << 30)), "{text}");
        }
        assert_eq!("1.5G".parse(), Ok(Size::Bytes(3 << 29)));
        assert_eq!("25%".parse::<Size>().unwrap().bytes(16 << 30), 4 << 30);
    }

    #[test]
    fn bad_sizes_say_why() {
        assert_eq!("12".parse::<Size>(), Err(Invalid::NoUnit));
        assert_eq!("130%".parse::<Size>(), Err(Invalid::MoreThanAll));
        for text in ["", "G", "abc", "-1G", "12X", "1,5G", "0%", "99999999999T", "1é"] {
            assert_eq!(text.parse::<Size>(), Err(Invalid::NotASize), "{text}");
        }
    }
}
