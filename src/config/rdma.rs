//! The options that only `transport=rdma` has.

use std::net::SocketAddr;

use record::RdmaApi;

use super::{
    Place,
    options::{Values, invalid},
};
use crate::{
    error::{Result, failure},
    limits::MAX_INLINE_SIZE,
    transport::rdma::Tuning,
};

pub const NAMES: [&str; 7] = [
    "rdma_api",
    "inline_size",
    "tos",
    "sourceip",
    "relaxed_ordering",
    "ack_timeout",
    "comp_vector",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RdmaConfig {
    /// `None` under a classic name, which takes librpma where that is installed.
    pub api: Option<RdmaApi>,
    pub tuning: Tuning,
    pub source: Option<String>,
}

impl RdmaConfig {
    pub fn parse(
        values: Values<'_>,
        place: Place,
        is_client: bool,
        uses_flush: bool,
    ) -> Result<Self> {
        let tuning = Tuning {
            inline_size: values.number("inline_size", 0..=MAX_INLINE_SIZE)?,
            tos: values
                .number("tos", 0..=u8::MAX.into())?
                .map(|tos| tos as u8),
            relaxed_ordering: values.switch("relaxed_ordering")?.unwrap_or(false),
            ack_timeout: values.ack_timeout("ack_timeout")?,
            comp_vector: values.number("comp_vector", 0..=u16::MAX.into())?,
            job: place.job,
        };
        let source = host(values, "sourceip")?.filter(|_| is_client);
        let beyond_librpma = [
            (
                "inline_size",
                tuning.inline_size.is_some_and(|size| size > 0),
            ),
            ("tos", tuning.tos.is_some()),
            ("sourceip", source.is_some()),
            ("relaxed_ordering", tuning.relaxed_ordering),
            ("ack_timeout", tuning.ack_timeout.is_some()),
            ("comp_vector", tuning.comp_vector.is_some()),
        ];
        let beyond_librpma = beyond_librpma.into_iter().find(|&(_, is_set)| is_set);
        let api = match (values.choice("rdma_api")?, beyond_librpma) {
            (Some(RdmaApi::Librpma), Some((name, _))) => {
                return Err(failure!(
                    EINVAL,
                    "{name}={} cannot work with rdma_api=librpma, which has no way to do that; drop \
                     the option, or use rdma_api=verbs",
                    values.text(name).unwrap_or_default()
                ));
            }
            (None, None) if place.classic_name.is_some() && !uses_flush => None,
            (given, _) => given.or(Some(RdmaApi::Verbs)),
        };
        Ok(Self {
            api,
            tuning,
            source,
        })
    }
}

/// An option that names a host, without any brackets.
pub fn host(values: Values<'_>, name: &str) -> Result<Option<String>> {
    let expected = "an IPv4 or IPv6 address or a host name alone, and any port as port=";
    let host = |text: String| plain_host(&text).ok_or_else(|| invalid(name, &text, expected));
    values.text(name).map(host).transpose()
}

pub fn plain_host(text: &str) -> Option<String> {
    let bracketed = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let host = bracketed.unwrap_or(text).trim();
    let has_port = host.parse::<SocketAddr>().is_ok() || host.matches(':').count() == 1;
    let is_plain = host
        .chars()
        .all(|letter| letter.is_alphanumeric() || ".:-_%".contains(letter));
    (!host.is_empty() && !has_port && is_plain).then(|| host.to_owned())
}
