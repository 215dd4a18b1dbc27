# shellcheck shell=bash
# What the builds for other platforms share. They all go to one directory, so that build scripts and
# their dependencies are compiled once.

tools=$PWD/target/tools
export CARGO_TARGET_DIR=$PWD/target/cross
# Compiling takes most of these runs' time.
export CARGO_PROFILE_DEV_OPT_LEVEL=1 CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0

# Usage: from_conda_forge DIRECTORY PACKAGE...
from_conda_forge() {
    [[ -d $tools/$1/bin ]] || micromamba create -q -y -p "$tools/$1" -c conda-forge "${@:2}"
    PATH=$tools/$1/bin:$PATH
}

# Usage: use_target TARGET
# Takes the standard library from `rustup target add`. Without that, it takes conda-forge's Rust, which
# has one for macOS and the source of the others.
use_target() {
    local version=1.96.0
    export CARGO_BUILD_TARGET=$1
    [[ ! -d $(rustc --print target-libdir --target "$1") ]] || return 0
    from_conda_forge rust --no-deps {rust,rust-src,rust-std-x86_64-unknown-linux-gnu,rust-std-aarch64-apple-darwin}=$version
    # Set for every target, because cargo would otherwise compile the build scripts again.
    export RUSTC_BOOTSTRAP=1
    [[ -d $(rustc --print target-libdir --target "$1") ]] || export CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
}

# The crate names no library types of its own, so that dependants do not build them.
build_shared_library() {
    cargo rustc --lib --crate-type cdylib
}

# Usage: test_c MAKE_VARIABLE=VALUE...
test_c() {
    make --no-print-directory test-c PREBUILT="$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/debug" "$@"
}
