//! Scripts that stand between the command and the programs that it runs.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use harness::Lab;

/// A bash script in the scratch folder, which it knows as `$here`.
pub fn script(lab: &Lab, name: &str, body: &str) -> PathBuf {
    let here = lab.path("");
    let path = lab.file(
        name,
        format!("#!/bin/bash\nhere={}\n{body}\n", here.display()),
    );
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// A fio that first runs `body`, which may read and change the job file in `$jobs`.
pub fn fio_after(lab: &Lab, body: &str) -> PathBuf {
    let body = format!("jobs=$(cat)\n{body}\nexec fio \"$@\" < <(echo \"$jobs\")");
    script(lab, "wrapped-fio", &body)
}
