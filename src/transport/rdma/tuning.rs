//! What a job asks of the card and the fabric, and how much of it takes effect.
#![forbid(unsafe_code)]

use std::time::Duration;

use record::RdmaApi;

use super::card::Card;
use crate::{
    error::{Result, ensure},
    transport::Device,
};

/// A card's timeout is this time multiplied by a power of two.
const ACK_UNIT_NANOSECONDS: u64 = 4096;
/// An exponent of 0 would have the card wait for ever.
const ACK_EXPONENTS: (u8, u8) = (1, 31);

/// irdma takes a queue pair's timeout, and does not use it.
const INTEL: u32 = 0x8086;
/// bnxt_re takes a queue's vector, and hands out its own in turn.
const BROADCOM: u32 = 0x14e4;

/// librpma honours none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// `None` for the back end's own choice.
    pub inline_size: Option<u32>,
    pub tos: Option<u8>,
    pub relaxed_ordering: bool,
    pub ack_timeout: Option<Duration>,
    pub comp_vector: Option<u32>,
    /// Among the jobs of its fio, by which they spread over the card's vectors.
    pub job: u32,
}

impl Tuning {
    pub(super) fn check(self, card: &Card) -> Result<()> {
        let (vector, last) = (self.vector(card), card.vectors - 1);
        ensure!(
            vector <= last,
            EINVAL,
            "comp_vector={vector} does not exist: {} has the vectors 0 to {last}; choose one of \
             those, or leave the option out",
            card.name()
        );
        Ok(())
    }

    pub(super) fn vector(self, card: &Card) -> u32 {
        self.comp_vector.unwrap_or(self.job % card.vectors)
    }

    /// That of the timeout which is nearest to `ack_timeout`, as a ratio.
    pub(super) fn ack_exponent(self) -> Option<u8> {
        let units = self.ack_timeout?.as_nanos() as f64 / ACK_UNIT_NANOSECONDS as f64;
        Some((units.log2().round() as u8).clamp(ACK_EXPONENTS.0, ACK_EXPONENTS.1))
    }

    /// The card's device, with what will take effect on it.
    pub(super) fn applied_to(self, card: &Card, api: RdmaApi, is_server: bool) -> Device {
        let vendor = card.limits.vendor_id;
        let has_ack_timeout = !card.is_iwarp() && vendor != INTEL;
        // Elsewhere a server takes the class from each client's request. siw sets none at all.
        let has_tos = match card.is_iwarp() {
            true => !card.device.software,
            false => !is_server,
        };
        let vector = match api {
            RdmaApi::Verbs => self.vector(card),
            RdmaApi::Librpma => 0,
        };
        Device {
            api: Some(api),
            ack_timeout: (self.ack_exponent().and_then(ack_timeout_of)).filter(|_| has_ack_timeout),
            comp_vector: Some(vector).filter(|_| vendor != BROADCOM),
            tos: self.tos.filter(|_| has_tos),
            ..card.device.clone()
        }
    }

    /// Tells of each option that was given and has not taken effect on `device`.
    pub(super) fn warn_of_idle_options(self, card: &Card, device: &Device) {
        let warn = |option, why| log::warn!("{option} has no effect on {}: {why}", card.name());
        if self.ack_timeout.is_some() && device.ack_timeout.is_none() {
            let why = match card.is_iwarp() {
                true => "iWARP has no such timeout, since TCP sends lost packets again",
                false => "its driver keeps a timeout of its own",
            };
            warn("ack_timeout", why);
        }
        if self.comp_vector.is_some() && device.comp_vector.is_none() {
            warn(
                "comp_vector",
                "its driver spreads queues over the vectors by itself",
            );
        }
        if self.tos.is_some() && device.tos.is_none() {
            let why = match card.is_iwarp() {
                true => "siw does not mark its packets",
                false => "a server answers in the class that each client asks for",
            };
            warn("tos", why);
        }
    }
}

/// `None` for the 0 of a driver that keeps no timeout.
pub fn ack_timeout_of(exponent: u8) -> Option<Duration> {
    let is_valid = (ACK_EXPONENTS.0..=ACK_EXPONENTS.1).contains(&exponent);
    is_valid.then(|| Duration::from_nanos(ACK_UNIT_NANOSECONDS << exponent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_rounded_to_the_nearest_that_a_card_has_and_never_to_none() {
        let exponent = |micros| {
            let ack_timeout = Some(Duration::from_micros(micros));
            let tuning = Tuning {
                ack_timeout,
                ..Tuning::default()
            };
            tuning.ack_exponent().unwrap()
        };
        let asked = [0, 1, 1000, 67_108, 90_000, 100_000, u64::MAX];
        assert_eq!(asked.map(exponent), [1, 1, 8, 14, 14, 15, 31]);
        assert_eq!(ack_timeout_of(14), Some(Duration::from_nanos(67_108_864)));
        assert_eq!(ack_timeout_of(0), None);
    }
}
