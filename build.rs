//! Generates the C header into `OUT_DIR`, and sets the shared library's link options.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // jemalloc and the cache leave thread destructors behind, which must outlive a `dlclose`.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    #[cfg(feature = "capi")]
    c_api();
}

#[cfg(feature = "capi")]
fn c_api() {
    println!("cargo::rerun-if-changed=src/ffi");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    // Not `rustc-link-arg-cdylib`, which would give dependants' libraries this name too.
    println!("cargo::rustc-link-arg=-Wl,-soname,libkvcache.so.0");

    // As link arguments, these reach this package's shared library, tests and examples only.
    println!("cargo::rerun-if-changed=src/heap/private_jemalloc.c");
    for object in cc::Build::new().file("src/heap/private_jemalloc.c").compile_intermediates() {
        println!("cargo::rustc-link-arg={}", object.display());
    }

    let config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
    let out_dir = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    match cbindgen::Builder::new().with_config(config).with_src("src/ffi/mod.rs").generate() {
        Ok(header) => drop(header.write_to_file(out_dir.join("kvcache.h"))),
        // rustc is about to meet the same syntax error, and explains it better.
        Err(error) => println!("cargo::warning=no header was generated: {error}"),
    }
}
