use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let shim = PathBuf::from(env::var("OUT_DIR")?).join("flush_log.so");
    let mut compile = cc::Build::new().get_compiler().to_command();
    compile.args(["-shared", "-Werror", "src/flush_log.c", "-ldl", "-o"]);
    if !compile.arg(&shim).status()?.success() {
        return Err("src/flush_log.c did not compile".into());
    }
    println!("cargo::rustc-env=FLUSH_LOG_SHIM={}", shim.display());
    println!("cargo::rerun-if-changed=src/flush_log.c");
    Ok(())
}
