//! An sshd on loopback, and an `ssh` that knows only the keys and the config in the scratch folder.

use std::{env, fs, io::Write, path::PathBuf};

use harness::{Fio, Lab, Process, wait_until};

use crate::script::script;

pub struct Sshd {
    /// With the alias that ssh's config has for it.
    pub host: String,
    pub port: u16,
    pub process: Process,
}

impl Sshd {
    /// Its `fiorpma` is the one under test. A line of `settings` overrides the usual one.
    pub fn start(lab: &Lab, alias: &str, settings: &str) -> Self {
        if !lab.path("ssh_config").exists() {
            set_up_ssh(lab);
        }
        let (port, here) = (lab.port(), lab.path("").display().to_string());
        fs::create_dir_all(lab.path(&format!("{alias}/bin"))).unwrap();
        let (command, plugin) = (env!("CARGO_BIN_EXE_fiorpma"), harness::library());
        let body = format!(
            "printf 'a login script can print anything'
             [[ $* = *--plugin* ]] || set -- \"$@\" --plugin {}
             exec {command} \"$@\"",
            plugin.display()
        );
        script(lab, &format!("{alias}/bin/fiorpma"), &body);
        let config = format!(
            "{settings}
             ListenAddress 127.0.0.1:{port}
             HostKey {here}/host_key
             AuthorizedKeysFile {here}/user_key.pub
             PidFile none
             StrictModes no
             UsePAM no
             PermitUserRC no
             PasswordAuthentication no
             KbdInteractiveAuthentication no
             DisableForwarding yes
             SetEnv HOME={here}/{alias} TMPDIR={} PATH={here}/{alias}/bin:{}",
            temporary(lab).display(),
            env::var("PATH").unwrap()
        );
        let config = lab.file(&format!("{alias}/sshd_config"), config);
        let sshd = lab.program("/usr/sbin/sshd").args(["-D", "-e", "-f"]);
        let mut process = sshd.arg(config).start();
        process.wait_for("Server listening");

        let mut ssh_config = fs::File::options()
            .append(true)
            .open(lab.path("ssh_config"));
        writeln!(ssh_config.as_mut().unwrap(), "Host {alias}\nPort {port}").unwrap();
        Self {
            host: format!("ssh://{alias}"),
            port,
            process,
        }
    }

    pub fn logins(&self) -> usize {
        self.process.stderr().matches("Accepted publickey").count()
    }
}

fn set_up_ssh(lab: &Lab) {
    let here = lab.path("").display().to_string();
    // Only root's sshd wants this folder, which the system's service would make.
    lab.shell(
        r#"((EUID != 0)) || mkdir -p /run/sshd
           mkdir bin tmp
           for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
           echo "known $(cat host_key.pub)" > known_hosts"#,
    );
    // Whatever the name, it leads to loopback. The last four lines would get in a sweep's way.
    let config = format!(
        "Host stranger
         HostKeyAlias stranger
         Host changed
         HostKeyAlias changed
         Host *
         HostName 127.0.0.1
         HostKeyAlias known
         UserKnownHostsFile {here}/known_hosts
         GlobalKnownHostsFile none
         IdentityFile {here}/user_key
         IdentityAgent none
         KexAlgorithms curve25519-sha256
         ControlPath {here}/tmp/%p
         ControlMaster auto
         ControlPersist yes
         RequestTTY force
         RemoteCommand false\n"
    );
    lab.file("ssh_config", config);
    script(
        lab,
        "bin/ssh",
        r#"exec /usr/bin/ssh -F $here/ssh_config "$@""#,
    );
}

/// `TMPDIR` on every host, which also marks their processes.
fn temporary(lab: &Lab) -> PathBuf {
    lab.path("tmp")
}

/// Gives the command that `ssh`.
pub fn in_lab(lab: &Lab, command: Fio) -> Fio {
    let path = format!(
        "{}:{}",
        lab.path("bin").display(),
        env::var("PATH").unwrap()
    );
    (command.env("PATH", path).env("TMPDIR", temporary(lab))).env("SSH_ASKPASS_REQUIRE", "never")
}

/// The same, and takes any terminal away.
pub fn with_ssh(lab: &Lab, command: Fio) -> Fio {
    in_lab(lab, command.under(["setsid"]))
}

/// The command lines of the command and all that it has started, on any host.
pub fn running(lab: &Lab) -> Vec<(u32, String)> {
    let mark = format!("TMPDIR={}\0", temporary(lab).display());
    let marked = fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let entry = entry.ok()?;
        let read = |name| fs::read_to_string(entry.path().join(name)).ok();
        read("environ").filter(|it| it.contains(&mark))?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        Some((pid, read("cmdline")?.replace('\0', " ")))
    });
    marked.collect()
}

pub fn left_behind(lab: &Lab) -> Vec<String> {
    let files = fs::read_dir(temporary(lab)).unwrap();
    let files = files.map(|it| it.unwrap().path().display().to_string());
    Vec::from_iter(files.chain(running(lab).into_iter().map(|(_, line)| line)))
}

#[track_caller]
pub fn wait_until_nothing_is_left(lab: &Lab) {
    wait_until("every process and temporary file to go", || {
        left_behind(lab).is_empty().then_some(())
    });
}
