use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let library = pkg_config::probe_library("libpmem")
        .map_err(|cause| format!("install libpmem-dev: {cause}"))?;

    let includes = library.include_paths.iter();
    bindgen::builder()
        .header_contents("bindings.h", "#include <libpmem.h>")
        .clang_args(includes.map(|path| format!("-I{}", path.display())))
        .allowlist_function("pmem_.*")
        .allowlist_var("PMEM_F_MEM_.*")
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
