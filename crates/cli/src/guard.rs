//! Cleans up after this process if it is killed.

use std::{
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::Pid;

/// A shell whose input ends only when this process does. Dropping it calls the clean-up off.
pub struct Guard(Child);

impl Guard {
    pub fn new(clean_up: &str, argument: Option<&Path>) -> io::Result<Self> {
        let script = format!("trap '' INT; read -r _; {clean_up}");
        Command::new("/bin/sh")
            .args(["-c", &script, "fiorpma-guard"])
            .args(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }

    /// It is reaped only on drop, so its process group cannot have become anyone else's.
    pub fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
