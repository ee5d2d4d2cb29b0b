//! Amounts of memory, as people type and read them.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, ensure, err};

/// A memory budget: a number of bytes, or a share of what is free.
///
/// `KiB` to `TiB` and the single letters `k` to `t` are powers of 1024. `kB` to `TB` are powers
/// of 1000. Letter case does not matter.
///
/// ```
/// use stillvox::Size;
///
/// assert_eq!("512MiB".parse::<Size>()?, Size::from(512 << 20));
/// assert_eq!("4g".parse::<Size>()?, Size::from(4 << 30));
/// assert_eq!("4GB".parse::<Size>()?, Size::from(4_000_000_000));
/// assert_eq!("50%".parse::<Size>()?.to_string(), "50%");
/// # Ok::<(), stillvox::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(Amount);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Bytes(u64),
    Percent(f64),
}

impl Size {
    /// The size in bytes. `whole` is what a percentage is taken of.
    pub(crate) fn bytes(self, whole: impl FnOnce() -> u64) -> u64 {
        match self.0 {
            Amount::Bytes(bytes) => bytes,
            Amount::Percent(percent) => (whole() as f64 * percent / 100.0) as u64,
        }
    }

    /// `given`, or else the size in an environment variable.
    pub(crate) fn or_env(given: Option<Self>, variable: &str) -> Result<Option<Self>> {
        match (given, std::env::var(variable)) {
            (None, Ok(text)) if !text.trim().is_empty() => {
                text.parse().map(Some).map_err(|error: Error| error.about(variable))
            }
            _ => Ok(given),
        }
    }

    /// The next round size that holds `bytes`, so that a message can quote a figure that works.
    pub(crate) fn at_least(bytes: u64) -> Self {
        let unit = 1u64 << ((bytes / 4).max(1).ilog2() / 10 * 10);
        Self::from(bytes.div_ceil(unit).saturating_mul(unit))
    }
}

// From a second integer type, a bare `4 << 30` could no longer be inferred.
impl From<u64> for Size {
    fn from(bytes: u64) -> Self {
        Self(Amount::Bytes(bytes))
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = || err!(InvalidArgument, "`{text}` is not a size; write 512MiB, 4GB, 4g or 50%");
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
        let number: f64 = lower[..digits].parse().map_err(|_| bad())?;
        let unit = lower[digits..].trim_start();
        if unit == "%" {
            ensure!(number <= 100.0, InvalidArgument, "`{text}` is more than 100% of the memory");
            return Ok(Self(Amount::Percent(number)));
        }
        let factor = match unit.strip_prefix(['k', 'm', 'g', 't']) {
            None if matches!(unit, "" | "b") => 1.0,
            None => return Err(bad()),
            Some(rest) => {
                let power = 1 + "kmgt".find(&unit[..1]).ok_or_else(bad)? as i32;
                match rest {
                    "" | "i" | "ib" => 1024f64.powi(power),
                    "b" => 1000f64.powi(power),
                    _ => return Err(bad()),
                }
            }
        };
        Ok(Self::from((number * factor) as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = match self.0 {
            Amount::Percent(percent) => return write!(f, "{percent}%"),
            Amount::Bytes(bytes) => bytes,
        };
        // A whole number of a smaller unit is exact, which a rounded fraction is not.
        let mut power = (bytes.max(1).ilog2() / 10).min(5);
        if power > 0 && bytes >> (10 * power) < 4 && bytes.trailing_zeros() / 10 == power - 1 {
            power -= 1;
        }
        let number = bytes as f64 / (1u64 << (10 * power)) as f64;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power as usize];
        if number.fract() == 0.0 { write!(f, "{number} {unit}") } else { write!(f, "{number:.2} {unit}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_spelling() {
        for (text, bytes) in [
            ("512MiB", 512 << 20),
            (" 1.5 gib ", 3 << 29),
            ("4GB", 4_000_000_000),
            ("4G", 4 << 30),
            ("2Gi", 2 << 30),
            ("100", 100),
            ("25%", 250),
        ] {
            assert_eq!(text.parse::<Size>().unwrap().bytes(|| 1000), bytes, "{text}");
        }
        for text in ["", "-1g", "4 gigs", "1,5GB", "200%", "GiB", "1e9", "4é"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_quoted_minimum_is_enough_when_typed_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes = rng.u64(..) >> rng.u32(16..64);
            let typed = Size::at_least(bytes).to_string().parse::<Size>().unwrap().bytes(|| 0);
            assert!(bytes <= typed && typed <= bytes + bytes / 4, "{bytes} became {typed}");
        }
    }
}
