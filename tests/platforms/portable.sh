#!/usr/bin/env bash
# Runs the Rust and C tests on the POSIX layer that macOS uses.
set -euo pipefail
build=${CARGO_TARGET_DIR:-target}/debug

# Only the library is compiled again, and with less optimization, which halves the time.
cargo --config profile.dev.package.kvcache.opt-level=1 test --workspace --lib --test rust --features portable
cargo --config profile.dev.package.kvcache.opt-level=0 rustc --lib --crate-type cdylib --features portable
make --no-print-directory test-c PREBUILT="$build" CFLAGS='-O1 -DPORTABLE' CXXFLAGS=-O0
