//! The values that are words, as job files, plans, records and pages all spell them.

use strum::VariantArray;

pub trait Word: VariantArray + Copy + Into<&'static str> {
    fn word(self) -> &'static str {
        self.into()
    }

    fn words() -> Vec<&'static str> {
        Self::VARIANTS.iter().map(|value| value.word()).collect()
    }

    fn refusal(text: &str) -> String {
        format!("{text:?} is not one of: {}", Self::words().join(", "))
    }
}

impl<T: VariantArray + Copy + Into<&'static str>> Word for T {}

/// Declares enums whose words are their variants' names in snake case.
#[macro_export]
macro_rules! words {
    ($($item:item)+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        #[strum(parse_err_ty = String, parse_err_fn = Self::refusal)]
        $item
    )+};
}

words! {
    pub enum Side { Client, Server }

    pub enum TransportKind { Rdma, Shm }

    /// The library that drives a card.
    pub enum RdmaApi { Verbs, Librpma }

    /// `Flush` is the RDMA FLUSH operation.
    pub enum Method { Gpspm, Apm, Flush, Copy }

    /// Whether a write to a disk carries its own sync, or shares a flush. `Auto`: only a lone one does.
    pub enum DiskFlush { Auto, Each, Batch }

    pub enum Persist { Write, Fsync, Never }

    /// Whether an end offers the fast wire.
    pub enum WireChoice { Auto, Classic }

    /// How an open loop's arrivals are spaced.
    pub enum Process { Fixed, Poisson }
}
