//! A program or a debug file, and how the one finds the other.

use std::{
    borrow::Cow,
    ffi::{CStr, OsStr},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use object::{Architecture, Object, ObjectSection, ObjectSymbol};

/// A fio with all of its DWARF has about 10 MiB.
const LARGEST: u64 = 1 << 30;

pub struct Elf {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Elf {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let facts = fs::metadata(path)?;
            ensure!(facts.is_file(), "it is not a regular file");
            ensure!(facts.len() <= LARGEST, "it is larger than 1 GiB");
            let elf = Self {
                // A program that has been replaced is still there as /proc/self/exe.
                path: fs::canonicalize(path).unwrap_or_else(|_| path.into()),
                bytes: fs::read(path)?,
            };
            elf.parse()?;
            Ok(elf)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(&self) -> Result<object::File<'_>> {
        object::File::parse(&*self.bytes).context("it is no ELF program or debug file")
    }

    /// As Rust names it.
    pub fn architecture(&self) -> Option<&'static str> {
        match self.parse().ok()?.architecture() {
            Architecture::X86_64 => Some("x86_64"),
            Architecture::Aarch64 => Some("aarch64"),
            _ => None,
        }
    }

    /// What `fio --version` prints. `None` if this is no fio.
    pub fn fio_version(&self) -> Option<&str> {
        let symbol = self.export("fio_version_string")?;
        let text = CStr::from_bytes_until_nul(self.data_at(symbol.0, symbol.1)?);
        text.ok()?.to_str().ok()
    }

    /// The address and the size of a symbol that an engine can use.
    pub fn export(&self, name: &str) -> Option<(u64, u64)> {
        let file = self.parse().ok()?;
        let mut symbols = file.dynamic_symbols().filter(|it| it.is_definition());
        let symbol = symbols.find(|symbol| symbol.name() == Ok(name))?;
        Some((symbol.address(), symbol.size()))
    }

    /// The address of a variable of this size whose name starts with `prefix`.
    pub(crate) fn variable(&self, prefix: &str, size: u64) -> Option<u64> {
        let file = self.parse().ok()?;
        let mut symbols = file.symbols().filter(|symbol| symbol.size() == size);
        let symbol = symbols.find(|it| it.name().is_ok_and(|name| name.starts_with(prefix)))?;
        Some(symbol.address())
    }

    pub(crate) fn data_at(&self, address: u64, length: u64) -> Option<&[u8]> {
        let file = self.parse().ok()?;
        let mut loaded = file.sections().filter(|section| section.address() != 0);
        loaded.find_map(|section| section.data_range(address, length).ok()?)
    }

    /// Empty if it has no such section.
    pub(crate) fn section(&self, name: &str) -> Result<Cow<'_, [u8]>> {
        let file = self.parse()?;
        let data = file.section_by_name(name).map(|it| it.uncompressed_data());
        Ok(data.transpose()?.unwrap_or_default())
    }

    pub(crate) fn checksum(&self) -> u32 {
        crc32fast::hash(&self.bytes)
    }

    fn build_id(&self) -> Option<&[u8]> {
        self.parse().ok()?.build_id().ok()?
    }

    fn debug_link(&self) -> Option<(&Path, u32)> {
        let (name, checksum) = self.parse().ok()?.gnu_debuglink().ok()??;
        Some((OsStr::from_bytes(name).as_ref(), checksum))
    }

    /// Whether this is the debug file of `program`, or that program before it was stripped.
    pub fn describes(&self, program: &Self) -> bool {
        if let Some(id) = program.build_id() {
            return self.build_id() == Some(id);
        }
        let code = |elf: &Self| elf.section(".text").ok().map(Cow::into_owned);
        program
            .debug_link()
            .is_some_and(|(_, checksum)| checksum == self.checksum())
            || code(program).is_some_and(|own| !own.is_empty() && code(self) == Some(own))
    }

    /// This program's separate debug file, from the places in which gdb looks.
    pub(crate) fn debug_file(&self, debug_folder: &Path) -> Option<Self> {
        let by_id = self.build_id().and_then(|id| path_of_id(debug_folder, id));
        let folder = self.path.parent()?;
        let mirror = debug_folder.join(folder.strip_prefix("/").ok()?);
        let linked = self.debug_link().into_iter().flat_map(|(name, _)| {
            [folder, &folder.join(".debug"), &mirror].map(|folder| folder.join(name))
        });
        let paths = by_id.into_iter().chain(linked);
        let mut files = paths.filter_map(|path| Self::read(&path).ok());
        files.find(|file| file.path != self.path && file.describes(self))
    }

    /// The file into which `dwz` has moved what a package's debug files have in common.
    pub(crate) fn shared_debug_file(&self, debug_folder: &Path) -> Result<Option<Self>> {
        let Some((name, id)) = self.parse()?.gnu_debugaltlink()? else {
            return Ok(None);
        };
        let name = Path::new(OsStr::from_bytes(name));
        // A debug package that is only unpacked has the file under its own root.
        let relative = name.strip_prefix("/").unwrap_or(name);
        let nearby = self.path.ancestors().skip(1).map(|it| it.join(relative));
        let paths = nearby.chain(path_of_id(debug_folder, id));
        let mut files = paths.filter_map(|path| Self::read(&path).ok());
        let file = files.find(|file| file.build_id() == Some(id));
        let missing = || format!("a part of it is in {}, which is missing", name.display());
        file.with_context(missing).map(Some)
    }
}

fn path_of_id(debug_folder: &Path, id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest = Vec::from_iter(rest.iter().map(|byte| format!("{byte:02x}"))).concat();
    Some(debug_folder.join(format!(".build-id/{first:02x}/{rest}.debug")))
}
