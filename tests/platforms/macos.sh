#!/usr/bin/env bash
# Links the library, the tool and a C program for macOS on Apple silicon. Nothing is run.
# Zig supplies the linker, and the system's headers and library stubs. Needs python3-venv.
set -euo pipefail
# shellcheck source=tests/platforms/cross.sh
source tests/platforms/cross.sh

use_target aarch64-apple-darwin

if [[ ! -x $tools/zig/bin/cargo-zigbuild ]]; then
    python3 -m venv "$tools/zig"
    "$tools/zig/bin/pip" install --quiet ziglang==0.17.1 cargo-zigbuild==0.24.1
fi
PATH=$tools/zig/bin:$PATH

# jemalloc includes this header, which Zig leaves out, and uses nothing of it on macOS.
mkdir -p "$tools/macos/sys"
touch "$tools/macos/sys/syscall.h"
export AARCH64_APPLE_DARWIN_CPPFLAGS=-I$tools/macos
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CFLAGS_aarch64_apple_darwin=-O0

# Zig leaves this behind when a build script asks what compiler it is.
trap 'rm -f a.o' EXIT
cargo-zigbuild zigbuild --target "$CARGO_BUILD_TARGET" --workspace
cargo-zigbuild rustc --target "$CARGO_BUILD_TARGET" --lib --crate-type cdylib

build=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/debug
python-zig cc -target aarch64-macos -std=c99 -Wall -Wextra -Werror -Iinclude c-examples/hello.c \
    "$build/libkvcache.dylib" -o "$build/hello"
