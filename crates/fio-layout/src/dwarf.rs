//! Looks up C structs, constants and symbols in DWARF, and writes their types as `needs` does.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian, UnitOffset, constants::*};
use once_cell::unsync::OnceCell;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

/// No type of fio's is nested nearly so deep, so only a damaged file gets there.
const DEEPEST: u32 = 24;

/// A typedef with this prefix stands for the symbol whose name follows, in a probe of headers.
pub const STAND_IN: &str = "type_of_";

/// C keeps the names of structs apart from those of constants and symbols.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Namespace {
    Struct,
    Ordinary,
}

#[derive(Clone, Copy)]
struct Entry {
    unit: usize,
    offset: UnitOffset,
    tag: DwTag,
}

struct Unit<'a> {
    file: &'a Dwarf<'a>,
    /// Whether it is in the file that `dwz` shares among a package's programs.
    is_shared: bool,
    header: gimli::UnitHeader<Reader<'a>>,
    parsed: OnceCell<gimli::Unit<Reader<'a>>>,
}

pub struct Types<'a> {
    units: Vec<Unit<'a>>,
    names: HashMap<(Namespace, &'a str), Entry>,
}

impl<'a> Types<'a> {
    pub fn index(dwarf: &'a Dwarf<'a>) -> Result<Self> {
        let (mut units, mut names) = (Vec::new(), HashMap::new());
        for (file, is_shared) in [(Some(dwarf), false), (dwarf.sup(), true)] {
            let Some(file) = file else { continue };
            let mut headers = file.units();
            while let Some(header) = headers.next()? {
                units.push(Unit {
                    file,
                    is_shared,
                    header,
                    parsed: OnceCell::new(),
                });
            }
        }
        for (index, unit) in units.iter_mut().enumerate() {
            unit.list_definitions(index, &mut |key, entry| {
                _ = names.entry(key).or_insert(entry)
            })?;
            // Few are read again. All of them at once would leave fio's heap fragmented.
            unit.parsed.take();
        }
        Ok(Self { units, names })
    }

    pub fn size(&self, name: &str) -> Result<Option<u64>> {
        match self.names.get(&(Namespace::Struct, name)) {
            Some(&entry) => self.number(entry, DW_AT_byte_size),
            None => Ok(None),
        }
    }

    /// The offset and the type of `struct.member`.
    pub fn member(&self, path: &str) -> Result<Option<(u64, String)>> {
        let (owner, name) = path.split_once('.').context("a member has a struct")?;
        match self.names.get(&(Namespace::Struct, owner)) {
            Some(&owner) => self.member_of(owner, name, 0),
            None => Ok(None),
        }
    }

    /// An enumerator, as the 32 bits that a field holds of it.
    pub fn constant(&self, name: &str) -> Result<Option<u32>> {
        let Some(&entry) = self.names.get(&(Namespace::Ordinary, name)) else {
            return Ok(None);
        };
        let value = self.attribute(entry, DW_AT_const_value)?;
        let number = value.and_then(|value| match value {
            AttributeValue::Sdata(number) => i32::try_from(number).ok().map(|it| it as u32),
            _ => value.udata_value()?.try_into().ok(),
        });
        let number = number.with_context(|| format!("{name} is no constant of 32 bits"))?;
        Ok(Some(number))
    }

    /// The type of a function or a variable.
    pub fn symbol(&self, name: &str) -> Result<Option<String>> {
        let entry = self.names.get(&(Namespace::Ordinary, name));
        entry.map(|&it| self.describe(Some(it), 0)).transpose()
    }

    fn member_of(&self, owner: Entry, name: &str, depth: u32) -> Result<Option<(u64, String)>> {
        ensure!(depth < DEEPEST, "its structs contain each other");
        for member in self.children(owner)? {
            if member.tag != DW_TAG_member {
                continue;
            }
            let found = match (self.name(member)?, self.type_of(member)?) {
                (Some(own), kind) if own == name => match self.number(member, DW_AT_bit_size)? {
                    Some(bits) => Some((0, format!("a field of {bits} bits"))),
                    None => Some((0, self.describe(kind, 0)?)),
                },
                // The members of a struct or union without a name are its owner's.
                (None, Some(inner)) => self.member_of(inner, name, depth + 1)?,
                _ => None,
            };
            if let Some((inner, kind)) = found {
                let offset = match self.attribute(member, DW_AT_data_member_location)? {
                    Some(value) => value.udata_value().context("an offset is no number")?,
                    None => 0,
                };
                return Ok(Some((offset.saturating_add(inner), kind)));
            }
        }
        Ok(None)
    }

    fn describe(&self, entry: Option<Entry>, depth: u32) -> Result<String> {
        ensure!(depth < DEEPEST, "its types contain each other");
        let Some(entry) = entry else {
            return Ok("void".into());
        };
        let inner = |entry| self.describe(self.type_of(entry)?, depth + 1);
        let bits = self.number(entry, DW_AT_byte_size)?.unwrap_or(0);
        let bits = bits.saturating_mul(8);
        #[allow(non_upper_case_globals)]
        Ok(match entry.tag {
            DW_TAG_base_type => match self.attribute(entry, DW_AT_encoding)? {
                Some(AttributeValue::Encoding(DW_ATE_signed | DW_ATE_unsigned)) => {
                    format!("int{bits}")
                }
                Some(AttributeValue::Encoding(DW_ATE_signed_char | DW_ATE_unsigned_char)) => {
                    "char".into()
                }
                Some(AttributeValue::Encoding(DW_ATE_boolean)) => "bool".into(),
                _ => self.name(entry)?.unwrap_or("a number").into(),
            },
            DW_TAG_enumeration_type => format!("int{bits}"),
            DW_TAG_structure_type | DW_TAG_union_type => {
                self.name(entry)?.unwrap_or("a struct or union").into()
            }
            DW_TAG_pointer_type => match inner(entry)? {
                function if function.starts_with("fn(") => function,
                target => format!("*{target}"),
            },
            DW_TAG_array_type => {
                let mut text = inner(entry)?;
                for range in self.children(entry)? {
                    let last = self.number(range, DW_AT_upper_bound)?;
                    let length = self.number(range, DW_AT_count)?;
                    let length = length.or(last.map(|last| last.wrapping_add(1)));
                    text += &format!("[{}]", length.unwrap_or(0));
                }
                text
            }
            DW_TAG_subprogram | DW_TAG_subroutine_type => {
                let mut parameters = Vec::new();
                for child in self.children(entry)? {
                    match child.tag {
                        DW_TAG_formal_parameter => parameters.push(inner(child)?),
                        DW_TAG_unspecified_parameters => parameters.push("...".into()),
                        _ => {}
                    }
                }
                format!("fn({}) {}", parameters.join(", "), inner(entry)?)
            }
            DW_TAG_typedef | DW_TAG_variable | DW_TAG_const_type | DW_TAG_volatile_type
            | DW_TAG_restrict_type | DW_TAG_atomic_type => inner(entry)?,
            other => other.to_string(),
        })
    }

    fn children(&self, entry: Entry) -> Result<Vec<Entry>> {
        let mut tree = self.units[entry.unit]
            .raw()?
            .entries_tree(Some(entry.offset))?;
        let (mut children, mut all) = (tree.root()?.children(), Vec::new());
        while let Some(child) = children.next()? {
            let (offset, tag) = (child.entry().offset(), child.entry().tag());
            all.push(Entry {
                offset,
                tag,
                ..entry
            });
        }
        Ok(all)
    }

    fn attribute(&self, entry: Entry, name: DwAt) -> Result<Option<AttributeValue<Reader<'a>>>> {
        let entry = self.units[entry.unit].raw()?.entry(entry.offset)?;
        Ok(entry.attr_value(name)?)
    }

    fn number(&self, entry: Entry, name: DwAt) -> Result<Option<u64>> {
        Ok(self.attribute(entry, name)?.and_then(|it| it.udata_value()))
    }

    fn name(&self, entry: Entry) -> Result<Option<&'a str>> {
        self.units[entry.unit].text(self.attribute(entry, DW_AT_name)?)
    }

    /// `None` for `void`.
    fn type_of(&self, entry: Entry) -> Result<Option<Entry>> {
        let in_file = |is_shared, offset: gimli::DebugInfoOffset| {
            let mut units = self.units.iter().enumerate();
            let found = units.find_map(|(index, unit)| {
                let offset = offset.to_unit_offset(&unit.header)?;
                (unit.is_shared == is_shared).then_some((index, offset))
            });
            found.context("a type lies outside its file")
        };
        let (unit, offset) = match self.attribute(entry, DW_AT_type)? {
            None => return Ok(None),
            Some(AttributeValue::UnitRef(offset)) => (entry.unit, offset),
            Some(AttributeValue::DebugInfoRef(offset)) => {
                in_file(self.units[entry.unit].is_shared, offset)?
            }
            Some(AttributeValue::DebugInfoRefSup(offset)) => in_file(true, offset)?,
            Some(_) => {
                bail!("its types lie in type units; build fio without -fdebug-types-section")
            }
        };
        let tag = self.units[unit].raw()?.entry(offset)?.tag();
        Ok(Some(Entry { unit, offset, tag }))
    }
}

impl<'a> Unit<'a> {
    fn raw(&self) -> gimli::Result<&gimli::Unit<Reader<'a>>> {
        self.parsed.get_or_try_init(|| self.file.unit(self.header))
    }

    /// Hands over the structs, enumerators, functions and variables that the unit defines.
    fn list_definitions(
        &self,
        unit: usize,
        found: &mut impl FnMut((Namespace, &'a str), Entry),
    ) -> Result<()> {
        let mut tree = self.raw()?.entries_tree(None)?;
        let mut children = tree.root()?.children();
        while let Some(child) = children.next()? {
            let mut note = |namespace, raw: &gimli::DebuggingInformationEntry<Reader<'a>>| {
                let (offset, tag) = (raw.offset(), raw.tag());
                let name = self.text(raw.attr_value(DW_AT_name)?)?;
                let name = name.and_then(|name| match tag == DW_TAG_typedef {
                    true => name.strip_prefix(STAND_IN),
                    false => Some(name),
                });
                name.inspect(|name| found((namespace, name), Entry { unit, offset, tag }));
                anyhow::Ok(())
            };
            let entry = child.entry();
            let has = |name| entry.attr(name).map(|attribute| attribute.is_some());
            #[allow(non_upper_case_globals)]
            match entry.tag() {
                DW_TAG_structure_type if !has(DW_AT_declaration)? => {
                    note(Namespace::Struct, entry)?;
                }
                // An older compiler declares a function without its parameters.
                DW_TAG_subprogram if has(DW_AT_external)? && !has(DW_AT_declaration)? => {
                    note(Namespace::Ordinary, entry)?;
                }
                DW_TAG_variable if has(DW_AT_external)? => note(Namespace::Ordinary, entry)?,
                DW_TAG_typedef => note(Namespace::Ordinary, entry)?,
                DW_TAG_enumeration_type => {
                    let mut enumerators = child.children();
                    while let Some(enumerator) = enumerators.next()? {
                        note(Namespace::Ordinary, enumerator.entry())?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn text(&self, value: Option<AttributeValue<Reader<'a>>>) -> Result<Option<&'a str>> {
        let raw = self.raw()?;
        let text = value.map(|value| self.file.attr_string(raw, value)?.to_string());
        Ok(text.transpose()?)
    }
}
