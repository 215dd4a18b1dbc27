#!/usr/bin/env bash
# Builds for x86-64 Linux with musl, linked dynamically as on Alpine, and runs the tests.
# Needs Debian's musl-tools.
set -euo pipefail
# shellcheck source=tests/platforms/cross.sh
source tests/platforms/cross.sh

use_target x86_64-unknown-linux-musl

# Rust links the unwinder as libgcc_s, which Debian has only for glibc. Its static one serves.
unwinder=$tools/musl
if [[ ! -f $unwinder/libgcc_s.a ]]; then
    mkdir -p "$unwinder"
    musl-gcc -Wall -Wextra -Werror -O2 -fPIC -c tests/platforms/find_object.c -o "$unwinder/find_object.o"
    cp "$(gcc -print-file-name=libgcc_eh.a)" "$unwinder/unwinder.a"
    ar rs "$unwinder/unwinder.a" "$unwinder/find_object.o"
    mv "$unwinder/unwinder.a" "$unwinder/libgcc_s.a"
fi
export CC_x86_64_unknown_linux_musl=musl-gcc CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_LINKER=musl-gcc
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUSTFLAGS="-Ctarget-feature=-crt-static -L$unwinder"

test_rust "$@"
# Debian has no C++ library for musl.
test_c CC=musl-gcc CFLAGS=-O1 SKIP='pages wrapper'
