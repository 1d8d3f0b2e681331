//! The layouts of fio's releases. `layouts.csv` has a row for each, on each architecture.

use crate::needs::{self, Values};

const TABLE: &str = include_str!("../layouts.csv");

/// `3.33` for fio's own string, such as `fio-3.33` or `fio-3.33-45-gabcdef`.
pub fn release_of(version: &str) -> String {
    let numbers = version.trim_start_matches("fio-");
    let numbers = numbers.split(|letter: char| !letter.is_ascii_digit());
    Vec::from_iter(numbers.take(2)).join(".")
}

pub fn look_up(architecture: &str, version: &str) -> Option<Values> {
    let wanted = release_of(version);
    let (_, cells) = rows(architecture).find(|&(release, _)| release == wanted)?;
    // An empty cell stands for something that the release lacks.
    let cells = needs::names().zip(cells.split(','));
    let values = cells.filter_map(|(name, cell)| Some((name, cell.parse().ok()?)));
    Some(values.collect())
}

/// Oldest first.
pub fn releases(architecture: &str) -> impl Iterator<Item = &'static str> {
    rows(architecture).map(|(release, _)| release)
}

/// A line for the table.
pub fn row(architecture: &str, version: &str, values: &Values) -> String {
    let cell = |name| values.get(&name).map_or(String::new(), u32::to_string);
    let cells = Vec::from_iter(needs::names().map(cell)).join(",");
    format!("{architecture},{},{cells}", release_of(version))
}

fn rows(architecture: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let rows = TABLE.lines().filter_map(|line| line.split_once(','));
    let own = rows.filter(move |&(key, _)| key == architecture);
    own.filter_map(|(_, rest)| rest.split_once(','))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_columns_are_the_names_of_a_layout() {
        let header = TABLE.lines().next().unwrap();
        let names = Vec::from_iter(needs::names());
        assert_eq!(Vec::from_iter(header.split(',').skip(2)), names);
    }

    #[test]
    fn a_build_between_releases_takes_the_last_release_of_its_architecture() {
        let offset = |on| look_up(on, "fio-3.33-45-gabcdef").unwrap()["thread_data.io_ops"];
        assert_eq!(offset("x86_64"), 189_952);
        assert!([16, 40].contains(&(offset("aarch64") - offset("x86_64"))));
    }

    #[test]
    fn no_other_release_or_architecture_is_taken_for_a_known_one() {
        for version in ["fio-3.3", "fio-3.330", "fio-4.0", "fio-", "", "release"] {
            assert_eq!(look_up("x86_64", version), None, "{version}");
        }
        assert_eq!(look_up("riscv64", "fio-3.33"), None);
    }
}
