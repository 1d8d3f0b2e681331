//! Logs in to a sweep's ssh hosts, and finds the addresses that were not given.

use std::iter::zip;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{options::UNKNOWN_ADDRESS, request::Sweep};
use crate::{
    console::tell,
    fio::Host,
    results::{End, Setup},
    ssh::{Facts, RdmaAddress},
};

impl Sweep<'_> {
    /// Hosts take turns, since each may ask for a password. The error names all that are not ready.
    pub fn log_in(&mut self) -> Result<()> {
        let (options, mut faults) = (self.options, Vec::new());
        for (end, host) in self.hosts().unique_by(|(_, host)| *host) {
            let Host::Ssh(host) = host else { continue };
            let why = match options.fio.logins.log_in(host, &options.remote)? {
                Ok(facts) if facts.has_fio => continue,
                Ok(_) => "fio cannot be run there: install it, or name it with --remote-fio".into(),
                Err(refusal) => refusal.to_string(),
            };
            faults.push(format!("{}: {why}", self.describe(end)));
        }
        if faults.is_empty() {
            faults.extend((0..self.targets()).filter_map(|it| self.find_address(it).err()));
        }
        let faults = faults.iter().unique().join("\n  ");
        ensure!(faults.is_empty(), "nothing was run, because of\n  {faults}");
        Ok(())
    }

    /// A sweep that resumes stays on the addresses that it began with.
    pub fn keep_addresses_of(&mut self, earlier: &Setup) {
        let earlier = (0..=earlier.replicas.len()).map(|index| earlier.server(index).1);
        for (ours, earlier) in zip(addresses(&mut self.setup), earlier) {
            if let Some(earlier) = earlier.filter(|_| ours == UNKNOWN_ADDRESS) {
                ours.clone_from(earlier);
            }
        }
    }

    fn find_address(&mut self, target: usize) -> Result<(), String> {
        let (host, address) = self.setup.server(target);
        if address.is_none_or(|it| it != UNKNOWN_ADDRESS) {
            return Ok(());
        }
        let facts = match host {
            Host::Ssh(host) => self.options.fio.logins.facts(host).expect("logged in"),
            _ => Facts::of_this_host(&self.options.fio),
        };
        let name = self.describe(End::Server(target));
        let found = only_address(&facts, host).map_err(|why| format!("{name}: {why}"))?;
        tell(&format!("The address of {name} is {found}."));
        let address = addresses(&mut self.setup).nth(target);
        *address.expect("every target has one") = found.ip.to_string();
        Ok(())
    }
}

/// Of each target. There are none on `shm`.
fn addresses(setup: &mut Setup) -> impl Iterator<Item = &mut String> {
    let replicas = setup.replicas.iter_mut().flat_map(|it| &mut it.address);
    setup.address.iter_mut().chain(replicas)
}

/// Among several, the choice decides what is measured, so it is the user's.
fn only_address<'a>(facts: &'a Facts, host: &Host) -> Result<&'a RdmaAddress> {
    match facts.distinct_addresses().map_err(anyhow::Error::msg)?[..] {
        [only] => Ok(only),
        [] => bail!(
            "it has no active RDMA port with an address: `fiorpma doctor {host}` says what is \
             missing, and hosts on one machine can use --shm"
        ),
        ref several => bail!(
            "it has several RDMA addresses, {}: choose with --address, once for each target",
            several.iter().join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_chosen_only_if_no_other_would_measure_something_else() {
        let choice = |addresses: &[(&str, &str)]| {
            let address = |&(ip, port): &(&str, &str)| RdmaAddress {
                ip: ip.parse().unwrap(),
                port: port.into(),
            };
            let facts = Facts {
                has_fio: true,
                engine: Ok(String::new()),
                addresses: Ok(addresses.iter().map(address).collect()),
                boot_id: None,
            };
            only_address(&facts, &Host::Local).map_or_else(|it| it.to_string(), |it| it.to_string())
        };
        let (four, six) = (("192.0.2.1", "a"), ("2001:db8::1", "a"));
        assert_eq!(choice(&[six, four]), "192.0.2.1 (a)");
        assert_eq!(choice(&[six]), "2001:db8::1 (a)");
        assert!(choice(&[]).contains("no active RDMA port"));
        let several = choice(&[four, six, ("2001:db8:1::1", "b")]);
        assert!(several.contains("192.0.2.1 (a), 2001:db8:1::1 (b): choose with --address"));
    }
}
