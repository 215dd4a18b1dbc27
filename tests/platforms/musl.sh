#!/usr/bin/env bash
# Builds for x86-64 Linux with musl, linked dynamically as on Alpine, and runs the C tests.
# Needs Debian's musl-tools.
set -euo pipefail
# shellcheck source=tests/platforms/cross.sh
source tests/platforms/cross.sh

use_target x86_64-unknown-linux-musl

# Rust links the unwinder as libgcc_s, which Debian has only for glibc. Its static libraries serve.
unwinder=$tools/musl
mkdir -p "$unwinder"
musl-gcc -Wall -Wextra -Werror -O2 -fPIC -c tests/platforms/find_object.c -o "$unwinder/find_object.o"
printf 'GROUP("%s" "%s" "%s")\n' "$unwinder/find_object.o" "$(gcc -print-file-name=libgcc_eh.a)" \
    "$(gcc -print-libgcc-file-name)" > "$unwinder/libgcc_s.a"
export CC_x86_64_unknown_linux_musl=musl-gcc CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_LINKER=musl-gcc
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUSTFLAGS="-Ctarget-feature=-crt-static -L$unwinder"

build_shared_library
# Debian has no C++ library for musl.
test_c CC=musl-gcc CFLAGS=-O1 SKIP='pages wrapper'
