fn main() {
    // fio calls dlclose while job threads still hold destructors that live in this library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
