//! Sizes and figures, as people write and read them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A number of bytes. As in fio, `4k`, `4kB` and `4KiB` are all written for 4096.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size(pub u64);

const SIZE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The crate would round a fraction, and skip a space between digits.
        let number = text.trim().trim_end_matches(char::is_alphabetic).trim_end();
        let is_whole = number.bytes().all(|byte| byte.is_ascii_digit());
        let bytes = parse_size::Config::new()
            .with_binary()
            .parse_size(text.trim());
        bytes.ok().filter(|_| is_whole).map(Self).ok_or_else(|| {
            format!(
                "{text:?} is not a size: write a whole number of bytes, or as in 4k, 4KiB or 64MiB"
            )
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = if self.0 == 0 {
            0
        } else {
            (self.0.trailing_zeros() as usize / 10).min(SIZE_UNITS.len() - 1)
        };
        write!(f, "{} {}", self.0 >> (10 * power), SIZE_UNITS[power])
    }
}

/// Three significant digits, and never an exponent.
pub fn rounded(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let value: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let decimals = (2.0 - value.abs().log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

/// "1 run", "2 runs".
pub fn counted(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for text in ["4096", "4k", "4K", "4kB", "4KiB", " 4 kib ", "4096B"] {
            assert_eq!(text.parse(), Ok(Size(4096)), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_huge_sizes_are_refused() {
        for text in [
            "",
            "k",
            "-1",
            "1.5k",
            "4,096",
            "4 096",
            "4kbit",
            "99999999t",
        ] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_print_exactly() {
        let printed = [0, 256, 4096, 4097, 3 << 29, 1 << 50].map(|bytes| Size(bytes).to_string());
        assert_eq!(
            printed,
            ["0 B", "256 B", "4 KiB", "4097 B", "1536 MiB", "1024 TiB"]
        );
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [0.012345, 1.0, 9.996, 123.4, 12345.0].map(rounded),
            ["0.0123", "1.00", "10.0", "123", "12300"]
        );
    }
}
