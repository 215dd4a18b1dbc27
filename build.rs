//! Generates the C header into `OUT_DIR`, chooses the system layer, and sets the shared library's link options.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(portable)");
    if cfg!(feature = "portable") || !is_for_linux() {
        println!("cargo::rustc-cfg=portable");
    }
    #[cfg(feature = "capi")]
    c_api();
}

fn is_for_linux() -> bool {
    std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux")
}

#[cfg(feature = "capi")]
const VERSION_MACROS: &str = concat!(
    concat!("\n#define KVCACHE_VERSION \"", env!("CARGO_PKG_VERSION"), "\""),
    concat!("\n#define KVCACHE_VERSION_MAJOR ", env!("CARGO_PKG_VERSION_MAJOR")),
    concat!("\n#define KVCACHE_VERSION_MINOR ", env!("CARGO_PKG_VERSION_MINOR")),
    concat!("\n#define KVCACHE_VERSION_PATCH ", env!("CARGO_PKG_VERSION_PATCH")),
    "\n#define KVCACHE_VERSION_NUMBER \\",
    "\n    (KVCACHE_VERSION_MAJOR * 1000000 + KVCACHE_VERSION_MINOR * 1000 + KVCACHE_VERSION_PATCH)",
);

#[cfg(feature = "capi")]
const NODISCARD_MACRO: &str = "

/* Marks a status that has to be checked. GCC's own attribute is left out: a cast to void cannot silence it. */
#if (defined(__cplusplus) && __cplusplus >= 201703L) || (defined(__STDC_VERSION__) && __STDC_VERSION__ >= 202311L)
#define KVCACHE_NODISCARD [[nodiscard]]
#elif defined(__clang__)
#define KVCACHE_NODISCARD __attribute__((warn_unused_result))
#else
#define KVCACHE_NODISCARD
#endif";

#[cfg(feature = "capi")]
fn c_api() {
    println!("cargo::rerun-if-changed=src/ffi");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    // Not `rustc-link-arg-cdylib`, which would give dependants' libraries this name too.
    if is_for_linux() {
        println!("cargo::rustc-link-arg=-Wl,-soname,libkvcache.so.0");
    }
    // As link arguments, these reach this package's shared library, tests and examples only.
    println!("cargo::rerun-if-changed=src/engine/heap/private_jemalloc.c");
    for object in cc::Build::new().file("src/engine/heap/private_jemalloc.c").compile_intermediates() {
        println!("cargo::rustc-link-arg={}", object.display());
    }

    let mut config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
    config.after_includes = Some([VERSION_MACROS, NODISCARD_MACRO].concat());
    let out_dir = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    match cbindgen::Builder::new().with_config(config).with_src("src/ffi/mod.rs").generate() {
        Ok(header) => drop(header.write_to_file(out_dir.join("kvcache.h"))),
        // rustc is about to meet the same syntax error, and explains it better.
        Err(error) => println!("cargo::warning=no header was generated: {error}"),
    }
}
