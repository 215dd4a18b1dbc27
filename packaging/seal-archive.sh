#!/usr/bin/env bash
# Usage: seal-archive.sh BUILD_DIRECTORY OUTPUT
#
# Cargo's static library exposes Rust's runtime and jemalloc, which clash with those of any other
# Rust library in the same program. This links it into one object that shows only the C API.
set -euo pipefail
build=$1 output=$2
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

mapfile -t exports < <(nm --dynamic --defined-only --format=just-symbols "$build/libkvcache.so")
# Groups are dissolved, or the final link would drop ours in favour of another library's.
"$CC" -r -nostdlib -fPIC -o "$work/kvcache.o" "${exports[@]/#/-Wl,--undefined=}" \
    -Wl,--gc-sections,--force-group-allocation,--strip-debug \
    "$(dirname "$0")/../src/engine/heap/private_jemalloc.c" "$build/libkvcache.a"
"$OBJCOPY" "${exports[@]/#/--keep-global-symbol=}" --remove-section=.llvmbc --remove-section=.llvmcmd "$work/kvcache.o"
"$AR" rcsD "$work/libkvcache.a" "$work/kvcache.o"
install -D -m 644 "$work/libkvcache.a" "$output"
