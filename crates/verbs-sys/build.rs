use std::{env, error::Error, path::PathBuf};

/// The data path is inline in the headers, so bindgen wraps it in C.
const FUNCTIONS: &str = "rdma_(create|destroy)_(event_channel|id|qp|qp_ex)|rdma_(get|ack)_cm_event|\
    rdma_(bind_addr|resolve_addr|resolve_route|listen|connect|accept|reject|disconnect|migrate_id|set_option|event_str)|\
    ibv_(create|destroy)_(comp_channel|cq|srq)|ibv_(de)?alloc_pd|ibv_(reg_mr_iova2|dereg_mr|advise_mr)|\
    ibv_query_(device_ex|port|qp)|ibv_post_(send|recv|srq_recv)|ibv_(get|ack)_async_event|\
    ibv_(poll_cq|req_notify_cq|get_cq_event|ack_cq_events|qp_to_qp_ex|wc_status_str|event_type_str)";
const TYPES: &str = "ibv_(port_attr|access_flags|send_flags|wc_flags|qp_attr_mask|qp_init_attr_mask|\
    qp_create_send_ops_flags|odp_general_caps|odp_transport_cap_bits)|ib_uverbs_advise_mr_flag";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let probe = |name, link| {
        let found = pkg_config::Config::new().cargo_metadata(link).probe(name);
        found.map_err(|cause| format!("install {name}-dev: {cause}"))
    };
    let includes = probe("librdmacm", false)?.include_paths;
    bindgen::builder()
        .header("src/bindings.h")
        .clang_args(includes.iter().map(|path| format!("-I{}", path.display())))
        .allowlist_function(FUNCTIONS)
        .allowlist_type(TYPES)
        .allowlist_var(
            "RDMA_(OPTION_ID(_TOS|_ACK_TIMEOUT)?|MAX_RESP_RES|MAX_INIT_DEPTH)|IBV_LINK_LAYER_.*",
        )
        .wrap_static_fns(true)
        .wrap_static_fns_path(out.join("inline"))
        .prepend_enum_name(false)
        .generate_comments(false)
        .derive_default(true)
        .generate()?
        .write_to_file(out.join("bindings.rs"))?;
    cc::Build::new()
        .includes(includes)
        .include(".")
        .file(out.join("inline.c"))
        .compile("verbs_inline");
    // After the wrappers, which need them.
    probe("librdmacm", true)?;
    probe("libibverbs", true)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
