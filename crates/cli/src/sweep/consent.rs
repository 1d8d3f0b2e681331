//! Says what a sweep will overwrite, and asks first.

use std::{io, time::Duration};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use record::BackingKind;

use super::{
    jobs::CONNECT_TIMEOUT,
    remote::{ErrorFile, is_plain},
    request::Sweep,
};
use crate::{
    console::tell,
    fio::{Fio, Host, Processes, Program},
    interrupt::{self, Interrupted},
    results::{End, Site},
};

/// These make util-linux's `wipefs` list the signatures on a device, and erase none.
const ONLY_LIST: [&str; 3] = ["--no-act", "--noheadings", "--output=TYPE"];
/// A user's `PATH` often lacks them.
const SYSTEM_PROGRAMS: &str = "/usr/sbin:/sbin:/usr/bin:/bin";
const PARTITION_TABLES: [&str; 7] = ["gpt", "dos", "bsd", "sun", "sgi", "mac", "atari"];
/// Tells an empty list from a program that did not finish.
const END: &str = "end-of-list";

impl Sweep<'_> {
    pub fn announce_extents(&self) {
        for extent in self.extents().filter(|_| self.setup.workspace.is_some()) {
            tell(&format!("This sweep overwrites {extent}."));
        }
    }

    /// `to_fill` tells of each target whether it is then written whole.
    pub fn get_consent(&self, site: &Site, to_fill: &[bool]) -> Result<()> {
        let Some(path) = &self.setup.workspace else {
            return Ok(());
        };
        let devices =
            (0..self.targets()).filter(|&it| site.server(it).2.kind == BackingKind::Block);
        for host in devices.map(|it| self.host(End::Server(it))).unique() {
            let signatures = match host.is_fio_server() {
                true => self.signatures_through_fio(host, path),
                false => signatures(&self.options.fio, host, path),
            };
            let place = host.in_words();
            ensure!(!interrupt::requested(), Interrupted);
            tell(&describe(&format!("{path} on {place}"), signatures));
        }
        for target in to_fill.iter().positions(|&it| it) {
            tell(&format!(
                "Before any run, even one that only reads, it overwrites all {} of {path} from byte {} at {}.",
                self.reach(target),
                self.setup.offset,
                self.describe(End::Server(target))
            ));
        }
        if !self.options.yes {
            tell("Type yes to go on:");
            let mut answer = String::new();
            interrupt::abortable(|| io::stdin().read_line(&mut answer))?;
            if !["yes", "y"].contains(&answer.trim().to_lowercase().as_str()) {
                bail!("nothing was written to {path}: answer yes, or give --yes");
            }
        }
        Ok(())
    }

    fn signatures_through_fio(&self, host: &Host, path: &str) -> Result<String> {
        ensure!(
            is_plain(path),
            "such a path cannot be passed to a program there"
        );
        let list = format!("wipefs {} -- {path}", ONLY_LIST.join(" "));
        let command = format!("env PATH={SYSTEM_PROGRAMS} sh -c '{list} >&2 && echo {END} >&2'");
        // fio does not notice the program's end, so the first try is short.
        for seconds in [1, 10] {
            let (fio, file) = (&self.options.fio, ErrorFile::new()?);
            let mut job = Processes::new(fio, "normal");
            job.start(
                0,
                host,
                &file.job(&command, None, Duration::from_secs(seconds)),
            )?;
            job.let_finish(CONNECT_TIMEOUT);
            job.stop();
            let said = file.take(fio, host)?;
            if let Some(signatures) = said.strip_suffix(END) {
                return Ok(signatures.into());
            }
            ensure!(said.is_empty() && !interrupt::requested(), said);
        }
        bail!("its fio server did not run wipefs, which takes fio 3.28 or later")
    }
}

fn signatures(fio: &Fio, host: &Host, path: &str) -> Result<String> {
    let flags = ONLY_LIST.join(" ");
    let script = format!(r#"PATH=$PATH:{SYSTEM_PROGRAMS}; wipefs {flags} -- "$1" && echo {END}"#);
    let (shell, arguments) = (
        Program::Named("/bin/sh".into()),
        ["-c", &script, "sh", path],
    );
    let (list, errors) = Processes::run(fio, host, shell, &arguments, CONNECT_TIMEOUT)?;
    match list.trim_end().strip_suffix(END) {
        Some(signatures) => Ok(signatures.into()),
        None => bail!("{}", errors.trim()),
    }
}

fn describe(device: &str, signatures: Result<String>) -> String {
    let name = |signature: &str| match signature {
        "PMBR" => "a partition table (gpt)".into(),
        _ if PARTITION_TABLES.contains(&signature) => format!("a partition table ({signature})"),
        _ => format!("a file system or volume ({signature})"),
    };
    match signatures.map(|it| it.split_whitespace().map(name).unique().join(" and ")) {
        Ok(none) if none.is_empty() => {
            format!("{device} shows no file system and no partition table.")
        }
        Ok(found) => format!("{device} HOLDS {found}, whose data this sweep can destroy."),
        Err(why) => format!(
            "What {device} holds cannot be seen from here ({why:#}): look with `lsblk --fs` there."
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::sweep::options::parsed;

    #[test]
    fn what_a_device_holds_is_named_or_said_to_be_unknown() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image");
        let fio = parsed("--local").fio;
        let said = || describe("D", signatures(&fio, &Host::Local, path.to_str().unwrap()));
        assert!(
            said().contains("cannot be seen from here (wipefs: "),
            "{}",
            said()
        );

        let mut image = vec![0; 1 << 20];
        fs::write(&path, &image).unwrap();
        assert_eq!(said(), "D shows no file system and no partition table.");

        image[446..462].copy_from_slice(&[0, 0, 0, 0, 0x83, 0, 0, 0, 8, 0, 0, 0, 64, 0, 0, 0]);
        image[510..512].copy_from_slice(&[0x55, 0xaa]);
        fs::write(&path, &image).unwrap();
        assert!(
            said().starts_with("D HOLDS a partition table (dos), "),
            "{}",
            said()
        );
        assert!(fs::read(&path).unwrap() == image);
    }
}
