//! Finds the commit that is being built, unless `FIORPMA_COMMIT` names it.

use std::{env, path::Path, process::Command};

const TOP: &str = "../..";

fn main() {
    println!("cargo::rerun-if-env-changed=FIORPMA_COMMIT");
    // An unpacked archive may lie inside another project's repository, whose commit is not ours.
    if env::var_os("FIORPMA_COMMIT").is_some() || !Path::new(TOP).join(".git").exists() {
        return;
    }
    let Some(commit) = git(&["rev-parse", "--short=7", "HEAD"]) else {
        return;
    };
    let sources = ["src", "crates", "build.rs", "Cargo.toml", "Cargo.lock"];
    let changes = git(&[&["status", "--porcelain", "--"], &sources[..]].concat());
    let mark = changes.map_or("", |_| "-dirty");
    println!("cargo::rustc-env=FIORPMA_COMMIT={commit}{mark}");

    let moves = ["HEAD", "logs/HEAD"].map(|name| git(&["rev-parse", "--git-path", name]));
    for path in moves.iter().flatten().map(String::as_str).chain(sources) {
        let path = Path::new(TOP).join(path);
        if path.exists() {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
}

/// `None` if git is missing, fails or prints nothing.
fn git(arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["-C", TOP, "--no-optional-locks"]).args(arguments);
    let output = git.output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned()).filter(|it| !it.is_empty())
}
