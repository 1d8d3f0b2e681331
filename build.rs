use std::env;

fn main() {
    let target = ["ARCH", "OS", "ENV", "POINTER_WIDTH", "ENDIAN"]
        .map(|part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default());
    if !["x86_64", "aarch64"].contains(&&*target[0])
        || target[1..] != ["linux", "gnu", "64", "little"]
    {
        println!(
            "cargo::error=fiorpma builds only for Linux with glibc, on x86-64 or arm64: \
             it has not been ported to {}",
            target[..3].join("-")
        );
    }
    println!("cargo::rerun-if-changed=build.rs");
}
