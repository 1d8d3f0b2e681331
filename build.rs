use std::env;

fn main() {
    let target = ["ARCH", "OS", "ENV", "POINTER_WIDTH"]
        .map(|part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default());
    if target != ["x86_64", "linux", "gnu", "64"] {
        println!(
            "cargo::error=fiorpma builds for Linux on x86-64 with glibc only: \
             fio's memory layout has not been measured on {}",
            target[..3].join("-")
        );
    }
    // fio calls dlclose while job threads still hold destructors that live in this library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
