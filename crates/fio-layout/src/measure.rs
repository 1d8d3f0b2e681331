//! Takes a layout from DWARF, and refuses a fio that is not as an engine needs it.

use std::{borrow::Cow, path::Path};

use anyhow::{Context, Result, ensure};
use gimli::{DwarfSections, LittleEndian, SectionId};

use crate::{
    dwarf::{Reader, STAND_IN, Types},
    elf::Elf,
    needs::{
        self, CONSTANTS, FIXED_CONSTANTS, FIXED_MEMBERS, INTERFACE_VERSION, MEMBERS,
        OPTIONAL_CONSTANTS, OPTIONAL_FUNCTIONS, SIZES, SYMBOLS, Values,
    },
};

/// The sections that types need. The others are large, and may have to be decompressed.
const SECTIONS: [SectionId; 7] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// The layout of `program` by the DWARF in `debug`, which may be the same file. `None` if that has
/// none of fio's types.
pub fn measure(debug: &Elf, program: &Elf, debug_folder: &Path) -> Result<Option<Values>> {
    let measure = || {
        let shared = debug.shared_debug_file(debug_folder)?;
        let (own, shared) = (sections(debug)?, shared.as_ref().map(sections).transpose()?);
        let mut dwarf = own.borrow(|bytes| Reader::new(bytes, LittleEndian));
        if let Some(shared) = &shared {
            dwarf.set_sup(shared.borrow(|bytes| Reader::new(bytes, LittleEndian)));
        }
        let types = Types::index(&dwarf)?;
        if types.size("thread_data")?.is_none() {
            return Ok(None);
        }
        let mut values = read(&types)?;
        check_the_rest(&types, &values)?;
        let version = interface_version(debug, program, &values);
        let version = version.context("no table of fio's own engines is among its symbols")?;
        values.insert(INTERFACE_VERSION.into(), version);
        anyhow::Ok(Some(values))
    };
    measure().with_context(|| format!("the DWARF in {} is not understood", debug.path.display()))
}

/// A C program whose DWARF says all that [`measure`] asks, when it is compiled with fio's headers.
pub fn probe_source(has_function: impl Fn(&str) -> bool) -> String {
    let symbols = SYMBOLS.into_iter().map(|(name, _)| name);
    let symbols = symbols.filter(|&name| !OPTIONAL_FUNCTIONS.contains(&name) || has_function(name));
    let stand_ins = symbols.map(|name| format!("typedef __typeof__({name}) {STAND_IN}{name};\n"));
    format!(
        "#include \"fio.h\"\n#include \"optgroup.h\"\n{}\
         struct ioengine_ops ioengine = {{ .version = {INTERFACE_VERSION} }};\n\
         int main(void) {{ return 0; }}\n",
        Vec::from_iter(stand_ins).concat()
    )
}

fn sections(file: &Elf) -> Result<DwarfSections<Cow<'_, [u8]>>> {
    DwarfSections::load(|id| match SECTIONS.contains(&id) {
        true => file.section(id.name()),
        false => Ok(Cow::default()),
    })
}

fn read(types: &Types<'_>) -> Result<Values> {
    let mut values = Values::new();
    for (name, needed) in MEMBERS {
        values.insert(name.into(), offset(types, name, needed)?);
    }
    for name in SIZES {
        let size = present(name, types.size(name)?)?;
        values.insert(format!("{name}.sizeof"), size.try_into()?);
    }
    for name in CONSTANTS {
        match types.constant(name)? {
            None if OPTIONAL_CONSTANTS.contains(&name) => {}
            value => _ = values.insert(name.into(), present(name, value)?),
        }
    }
    Ok(values)
}

/// Checks what an engine assumes, and a layout does not carry.
fn check_the_rest(types: &Types<'_>, values: &Values) -> Result<()> {
    for (name, needed, after, distance) in FIXED_MEMBERS {
        let expected = u64::from(after.map_or(0, |other| values[other])) + u64::from(distance);
        let found = offset(types, name, needed)?;
        ensure!(
            u64::from(found) == expected,
            "{name} is at byte {found}, and the engine needs it at {expected}"
        );
    }
    for (name, expected) in FIXED_CONSTANTS {
        let found = present(name, types.constant(name)?)?;
        ensure!(
            found == expected,
            "{name} is {found}, and the engine needs {expected}"
        );
    }
    for (name, needed) in SYMBOLS {
        match types.symbol(name)? {
            None if OPTIONAL_FUNCTIONS.contains(&name) => {}
            found => check_type(name, &present(name, found)?, needed)?,
        }
    }
    Ok(())
}

fn offset(types: &Types<'_>, name: &str, needed: &str) -> Result<u32> {
    let (offset, found) = present(name, types.member(name)?)?;
    check_type(name, &found, needed)?;
    // Anything but text is read a word at a time, which a packed struct would make unsound.
    let alignment = match &*found {
        "bool" => 1,
        "int32" => 4,
        text if text.starts_with("char[") => 1,
        _ => 8,
    };
    ensure!(offset % alignment == 0, "{name} is not aligned");
    Ok(offset.try_into()?)
}

fn check_type(name: &str, found: &str, needed: &str) -> Result<()> {
    ensure!(
        needs::serves(found, needed),
        "{name} has the type `{found}`, and the engine needs `{needed}`"
    );
    Ok(())
}

fn present<T>(name: &str, found: Option<T>) -> Result<T> {
    found.with_context(|| format!("it has no {name}"))
}

fn interface_version(debug: &Elf, program: &Elf, values: &Values) -> Option<u32> {
    let table = debug.variable("ioengine", values["ioengine_ops.sizeof"].into())?;
    let address = table.checked_add(values["ioengine_ops.version"].into())?;
    let bytes = program.data_at(address, 4)?;
    Some(u32::from_le_bytes(bytes.try_into().ok()?))
}
