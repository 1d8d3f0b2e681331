//! What `make` says on a system that lacks something, and that is not this one.

use harness::{Lab, Outcome, checkout};

/// Runs `install-packages` where the only programs are the basic ones, and these scripts.
fn install_packages(lab: &Lab, groups: &str, programs: &[(&str, &str)]) -> Outcome {
    let bin = tempfile::tempdir_in(lab.path("")).unwrap();
    let folder = bin.path().display();
    let basics = "bash awk comm cut dirname grep sed sort tr";
    lab.shell(&format!("ln -s $(type -P {basics}) '{folder}'"));
    for (name, script) in programs {
        lab.shell(&format!(
            "printf '#!/bin/sh\\n%s\\n' '{script}' | install /dev/stdin '{folder}/{name}'"
        ));
    }
    let script = lab.program(checkout().join("tests/lab/install-packages"));
    script.env("PATH", bin.path()).args(groups.split(' ')).run()
}

#[test]
fn a_system_like_rhel_is_told_its_own_packages_on_shm() {
    let lab = Lab::new();
    let rpm = [("rpm", "echo make; echo gcc; echo iproute")];
    let command = "  dnf install cargo clang-devel fio glibc-devel libibverbs libpmem-devel \
                   pkgconf-pkg-config rdma-core-devel\n";
    let run = install_packages(&lab, "build run", &rpm).failed_with(&[command]);
    assert!(!run.stderr.contains("Debian"), "{run}");
    install_packages(&lab, "build run guest", &rpm).failed_with(&[command, "make test-host"]);
    install_packages(&lab, "memcheck", &[("rpm", "echo valgrind")]).succeeded();
}

#[test]
fn a_rust_that_is_too_old_is_named_on_shm() {
    let lab = Lab::new();
    let list = checkout().join("tests/lab/packages-rhel");
    let everything = format!("tr \" \" \"\\n\" < \"{}\"", list.display());
    let with = |version: &str| {
        let cargo = format!("echo cargo {version}");
        install_packages(&lab, "build", &[("rpm", &everything), ("cargo", &cargo)])
    };
    with("1.65.0").failed_with(&["is Rust 1.65.0", "needs 1.85 or later", "cargo-web"]);
    with("1.85.0").succeeded();
    with("1.100.1").succeeded();
}

#[test]
fn a_file_that_needs_a_newer_glibc_than_rhel_9_has_goes_into_no_package_on_shm() {
    let lab = Lab::new();
    // Linking against Debian's C library gives each function the release that brought it.
    lab.shell(
        "echo 'int arc4random(void); int main(void) { return arc4random(); }' | cc -xc -o new -
         echo 'int main(void) { return 0; }' | cc -xc -o old -",
    );
    let check = |name| {
        let script = lab.program(checkout().join("packaging/check-glibc"));
        script.arg(lab.path("old")).arg(lab.path(name)).run()
    };
    check("old").succeeded();
    check("new").failed_with(&["new needs glibc 2.36", "must run with 2.34"]);
}
