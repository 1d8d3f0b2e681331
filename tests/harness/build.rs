use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    for name in ["flush_log", "stand_in"] {
        let source = format!("src/{name}.c");
        let shim = PathBuf::from(env::var("OUT_DIR")?).join(format!("{name}.so"));
        let mut compile = cc::Build::new().get_compiler().to_command();
        compile.args(["-shared", "-Werror", &source, "-ldl", "-o"]);
        if !compile.arg(&shim).status()?.success() {
            return Err(format!("{source} did not compile").into());
        }
        let variable = name.to_uppercase();
        println!("cargo::rustc-env={variable}_SHIM={}", shim.display());
        println!("cargo::rerun-if-changed={source}");
    }
    Ok(())
}
