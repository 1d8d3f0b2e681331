use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let mut log = cc::Build::new();
    let mut installed = pkg_config::Config::new();
    if let Ok(library) = installed
        .atleast_version("1.2")
        .cargo_metadata(false)
        .probe("librpma")
    {
        println!("cargo::rustc-env=LIBRPMA_VERSION={}", library.version);
        log.includes(library.include_paths)
            .define("COMPARE_WITH_HEADER", None);
    }
    log.file("src/log.c")
        .flag("-Wno-unused-const-variable")
        .compile("rpma_log");
    println!("cargo::rerun-if-changed=src");

    bindgen::builder()
        .header("src/declarations.h")
        .allowlist_item("rpma_.*|RPMA_.*")
        .dynamic_library_name("Librpma")
        .dynamic_link_require_all(true)
        .wrap_unsafe_ops(true)
        .generate_comments(false)
        .derive_default(true)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
