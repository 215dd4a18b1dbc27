#!/usr/bin/env bash
# Installs outside the checkout, and builds C and C++ programs on that copy alone.
set -euo pipefail
root=$PWD
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
unset LD_LIBRARY_PATH
export CFLAGS="-Wall -Wextra -Wpedantic -Werror" CXXFLAGS="-Wall -Wextra -Wpedantic -Werror"
read -ra warnings <<< "$CFLAGS"

# Everything is built already, so this goes the way of `sudo make install`.
make_() { "${MAKE:-make}" --silent --no-print-directory -C "$root" CARGO=no-cargo "$@" > /dev/null; }

fail() {
    echo "$1" >&2
    exit 1
}

# Usage: run shared|static PROGRAM
run() {
    local linkage=static errors
    [[ $(readelf --dynamic "$2") != *'[libkvcache.so.0]'* ]] || linkage=shared
    [[ $linkage == "$1" ]] || fail "$2 is not linked as $1"
    # These options are for some other jemalloc in the process. Ours would print and abort.
    errors=$(_RJEM_MALLOC_CONF=prof:true,abort_conf:true,retain:false "$2" 2>&1 > /dev/null) || fail "$2 failed: $errors"
    [[ -z $errors ]] || fail "$2 printed: $errors"
    echo "ok $2"
}

# Usage: build PKG_CONFIG_ARGUMENTS COMPILER_ARGUMENTS...
build() {
    # xargs undoes pkg-config's quoting.
    xargs pkg-config --cflags --libs <<< "$1" | xargs "${@:2}" "${warnings[@]}"
}

cp -r tests/consumers/. c-examples/{hello.c,pages.cpp} "$work"
cd "$work"

prefix="$work/a prefix"
make_ install PREFIX="$prefix"
"$prefix/bin/kvcache" --version
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
[[ $(pkg-config --modversion kvcache) == $("$prefix/bin/kvcache" --version | cut -d ' ' -f 2) ]] || fail "versions differ"

build kvcache cc -std=c99 hello.c -o c-shared -Wl,-rpath,"$prefix/lib"
build kvcache-static cc -std=c99 hello.c -o c-static
# glibc warns that its name lookup needs shared libraries.
build "--static kvcache" cc -std=c99 hello.c -o c-all-static -static 2> warnings || fail "$(< warnings)"
build kvcache c++ -std=c++17 pages.cpp -o cxx-shared -Wl,-rpath,"$prefix/lib"
build kvcache-static c++ -std=c++20 pages.cpp -o cxx-static
for program in c-shared c-static c-all-static cxx-shared cxx-static; do run "${program##*-}" "./$program"; done

# With link-time optimization its runtime is one object, and cannot be shared with ours.
rustc --edition 2024 --crate-type staticlib -O -C lto neighbour.rs
build kvcache-static cc -std=c99 neighbour.c libneighbour.a -o with-neighbour
run static ./with-neighbour

make_ uninstall PREFIX="$prefix"
[[ -z $(find "$prefix" ! -type d) ]] || fail "uninstall left files behind"

# Staged as a distribution would, and then moved.
make_ install DESTDIR="$work/stage" PREFIX=/opt/kvcache LIBDIR="/opt/kvcache/lib/$(cc -print-multiarch)"
! grep -rlI "$work" stage || fail "DESTDIR is written into the installed files"
mv stage/opt/kvcache moved
cmake -S . -B build -DCMAKE_PREFIX_PATH="$work/moved" > /dev/null
cmake --build build --parallel 2 > /dev/null
for program in c/c-shared c/c-static cxx-shared cxx-static; do run "${program##*-}" "build/$program"; done
