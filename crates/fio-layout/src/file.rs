//! Layout files, as `docs/fio.md` describes them, and where they are kept.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{elf::Elf, needs::Values};

const FORMAT: &str = "fio-layout";
const VERSION: u64 = 1;
const LARGEST: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayoutFile {
    format: String,
    version: u64,
    fio: Fingerprint,
    pub values: Values,
    /// Of all of the above, so that neither damage nor an edit passes for a measurement.
    crc32: u32,
}

/// Tells one binary from another, with or without a build id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Fingerprint {
    version: String,
    bytes: u64,
    crc32: u32,
}

impl Fingerprint {
    fn of(fio: &Elf) -> Self {
        Self {
            version: fio.fio_version().unwrap_or_default().into(),
            bytes: fio.bytes.len() as u64,
            crc32: fio.checksum(),
        }
    }
}

impl LayoutFile {
    pub fn new(fio: &Elf, values: Values) -> Self {
        let mut file = Self {
            format: FORMAT.into(),
            version: VERSION,
            fio: Fingerprint::of(fio),
            values,
            crc32: 0,
        };
        file.crc32 = file.checksum();
        file
    }

    pub fn read(path: &Path) -> Result<Self> {
        let facts = fs::metadata(path)?;
        ensure!(
            facts.is_file() && facts.len() <= LARGEST,
            "it is no layout file"
        );
        Self::parse(&fs::read(path)?)
    }

    fn parse(json: &[u8]) -> Result<Self> {
        // A later version may have another shape, so its number is read first.
        #[derive(Deserialize)]
        struct Versioned {
            format: String,
            version: u64,
        }
        const DAMAGED: &str = "it is damaged, or no layout file";
        let Versioned { format, version } = serde_json::from_slice(json).context(DAMAGED)?;
        ensure!(format == FORMAT, DAMAGED);
        ensure!(
            version <= VERSION,
            "it is of version {version}, newer than this plugin"
        );
        let file: Self = serde_json::from_slice(json).context(DAMAGED)?;
        ensure!(
            file.crc32 == file.checksum(),
            "it is damaged or has been edited: its checksum differs"
        );
        Ok(file)
    }

    pub fn check_belongs_to(&self, fio: &Elf) -> Result<()> {
        ensure!(
            self.fio == Fingerprint::of(fio),
            "it was made for another binary, a {} of {} bytes, and not for {}",
            self.fio.version.escape_debug(),
            self.fio.bytes,
            fio.path.display()
        );
        Ok(())
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("text and numbers are JSON") + "\n"
    }

    fn checksum(&self) -> u32 {
        let facts = serde_json::to_vec(&(&self.format, self.version, &self.fio, &self.values));
        crc32fast::hash(&facts.expect("text and numbers are JSON"))
    }
}

/// Where the product of this name looks for layout files.
#[derive(Clone, Copy)]
pub struct Store(pub &'static str);

impl Store {
    /// The environment variable that names a layout file.
    pub fn variable(self) -> String {
        format!("{}_LAYOUT", self.0.to_uppercase())
    }

    pub(crate) fn named(self) -> Option<PathBuf> {
        let path = env::var_os(self.variable()).filter(|path| !path.is_empty());
        path.map(PathBuf::from)
    }

    /// The file for this fio among the user's data, or the system's.
    pub(crate) fn find(self, fio: &Elf) -> Option<PathBuf> {
        self.folders().find_data_file(Self::name(fio))
    }

    /// Makes the user's folder, and gives the path in it at which the plugin looks.
    pub fn place(self, fio: &Elf) -> Result<PathBuf> {
        Ok(self.folders().place_data_file(Self::name(fio))?)
    }

    fn folders(self) -> xdg::BaseDirectories {
        xdg::BaseDirectories::with_prefix(self.0)
    }

    fn name(fio: &Elf) -> String {
        format!("layouts/fio-{:08x}.json", fio.checksum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = include_str!("../tests/layout-v1.json");

    #[test]
    fn a_stored_file_opens_whole_however_its_lines_end() {
        for text in [STORED, &STORED.replace('\n', "\r\n")] {
            let file = LayoutFile::parse(text.as_bytes()).unwrap();
            assert_eq!(
                Some(&file.values),
                crate::table::look_up("x86_64", "3.33").as_ref()
            );
            assert_eq!(file.to_json(), STORED);
        }
    }

    #[test]
    fn no_changed_byte_and_no_cut_gives_other_values() {
        let whole = LayoutFile::parse(STORED.as_bytes()).unwrap();
        for place in 0..STORED.trim_end().len() {
            assert!(LayoutFile::parse(&STORED.as_bytes()[..place]).is_err());
            let mut bytes = STORED.as_bytes().to_vec();
            bytes[place] ^= 1;
            let changed = LayoutFile::parse(&bytes);
            assert!(changed.is_err() || changed.unwrap() == whole, "{place}");
        }
    }
}
