use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    cc::Build::new().file("src/log.c").compile("rpma_log");
    let library = pkg_config::Config::new()
        .atleast_version("1.2")
        .probe("librpma")
        .map_err(|cause| format!("install librpma-dev 1.2 or later: {cause}"))?;
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-env=LIBRPMA_VERSION={}", library.version);
    println!("cargo::rerun-if-changed=src/log.c");

    let includes = library.include_paths.iter();
    bindgen::builder()
        .header_contents("bindings.h", "#include <librpma.h>")
        .clang_args(includes.map(|path| format!("-I{}", path.display())))
        .allowlist_item("rpma_.*|RPMA_.*")
        .allowlist_function("ibv_(query_device|query_port|wc_status_str)")
        .allowlist_type("ibv_(port_attr|wc_flags)|ib_uverbs_advise_mr_(advice|flag)")
        .prepend_enum_name(false)
        .generate_comments(false)
        .derive_default(true)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
