#!/usr/bin/env bash
# Checks every C and C++ source with GCC and clang, and what the headers say of a misuse.
# Run by make, which sets WARNINGS.
set -euo pipefail
read -ra flags <<< "$WARNINGS -Iinclude -Itests/c -fsyntax-only"

# Usage: check_each PATTERN COMPILER...
check_each() {
    echo "${*:2} $1"
    git ls-files -z "$1" ':!bench' ':!tests/platforms' | xargs -0 -n 1 -P 2 "${@:2}" "${flags[@]}"
}

# Usage: refuses MESSAGE SOURCE COMPILER...
# The source has to fail with exactly one error, which matches the message.
refuses() {
    local errors
    errors=$("${@:3}" "${flags[@]}" - <<< "$2" 2>&1 | grep 'error:') || true
    [[ $errors == *"$1"* && $errors != *$'\n'* ]] && return
    printf '%s: expected one error about "%s" for\n%s\nbut got\n%s\n' "${*:3}" "$1" "$2" "$errors" >&2
    exit 1
}

check_each '*.c' gcc -std=c99
check_each '*.c' clang -std=c99
for compiler in g++ clang++; do
    check_each '*.cpp' "$compiler" -std=c++17
    check_each '*.cpp' "$compiler" -std=c++20
    refuses 'use the C API' '#include <kvcache.hpp>' "$compiler" -x c++ -std=c++17 -fno-exceptions
    refuses nodiscard $'#include <kvcache.hpp>\nvoid f(kvcache::CacheRef c) { c.set_if("k", "v", {}, {}); }' \
        "$compiler" -x c++ -std=c++17
    refuses nodiscard $'#include <kvcache.h>\nvoid f(kvcache_t **c) { kvcache_open("", c); }' \
        "$compiler" -x c++ -std=c++17 -fno-exceptions
done
refuses unused-result $'#include <kvcache.h>\nvoid f(kvcache_t **c) { kvcache_open("", c); }' clang -x c -std=c99
# Each header has to stand alone.
check_each '*.hpp' clang++ -std=c++20 -x c++-header
