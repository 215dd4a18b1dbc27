#!/usr/bin/env bash
# Usage: install.sh install|uninstall BUILD_DIRECTORY
# Run by make, which sets PREFIX, BINDIR, LIBDIR and INCLUDEDIR, and passes on DESTDIR.
set -euo pipefail
action=$1 build=$2

# A shell leaves the tilde of `make PREFIX=~/x` alone, and the files written here need whole paths.
absolute() { realpath --canonicalize-missing --no-symlinks -- "${1/#\~\//$HOME/}"; }
relative() { realpath --canonicalize-missing --no-symlinks --relative-to="$1" -- "$2"; }

prefix=$(absolute "${PREFIX:-/}") bin=$(absolute "$BINDIR") lib=$(absolute "$LIBDIR") include=$(absolute "$INCLUDEDIR")
cmake=$lib/cmake/kvcache
version=$(sed -n 's/^#define KVCACHE_VERSION "\(.*\)"/\1/p' include/kvcache.h)

# Prints a template with its @NAMES@ filled in.
fill() {
    local text name openssl=
    # Only the near cache needs it.
    [[ $(nm --dynamic --undefined-only "$build/libkvcache.so") != *' SSL_'* ]] || openssl=' -lssl -lcrypto'
    local -A values=(
        [VERSION]=$version
        [STATIC_NEEDS]="-pthread$openssl -ldl -lm"
        [PREFIX]=$(printf %s "$prefix" | sed "s/[ #'\"]/\\\\&/g")
        [PREFIX_TO_LIB]=$(relative "$prefix" "$lib")
        [PREFIX_TO_INCLUDE]=$(relative "$prefix" "$include")
        [CMAKE_TO_INCLUDE]=$(relative "$cmake" "$include")
    )
    text=$(< "$1")
    for name in "${!values[@]}"; do text=${text//@$name@/"${values[$name]}"}; done
    printf '%s\n' "$text"
}

# Usage: place program|file|template|link SOURCE DESTINATION
place() {
    local source=$2 destination=${DESTDIR:-}$3
    echo "$action $destination"
    case $action-$1 in
        uninstall-*) rm -f -- "$destination" ;;
        *-program) install -D -m 755 -- "$source" "$destination" ;;
        *-file) install -D -m 644 -- "$source" "$destination" ;;
        *-template) install -D -m 644 -- <(fill "$source") "$destination" ;;
        *-link) ln -sfn -- "$source" "$destination" ;;
    esac
}

for built in libkvcache.so sealed/libkvcache.a kvcache; do
    if [[ $action == install && ! -f $build/$built ]]; then
        echo "$build/$built is missing: run make first, as a user who has cargo" >&2
        exit 1
    fi
done

place program "$build/kvcache" "$bin/kvcache"
for header in include/kvcache.{h,hpp} include/kvcache/*.hpp; do
    place file "$header" "$include/${header#include/}"
done
place program "$build/libkvcache.so" "$lib/libkvcache.so.$version"
place link "libkvcache.so.$version" "$lib/libkvcache.so.0"
place link libkvcache.so.0 "$lib/libkvcache.so"
place file "$build/sealed/libkvcache.a" "$lib/libkvcache.a"
place template packaging/kvcache.pc.in "$lib/pkgconfig/kvcache.pc"
place template packaging/kvcache-static.pc.in "$lib/pkgconfig/kvcache-static.pc"
place template packaging/kvcache-config.cmake.in "$cmake/kvcache-config.cmake"
place template packaging/kvcache-config-version.cmake.in "$cmake/kvcache-config-version.cmake"

for own in "${DESTDIR:-}$cmake" "${DESTDIR:-}$include/kvcache"; do
    [[ $action == install || ! -d $own ]] || rmdir --ignore-fail-on-non-empty -- "$own"
done
# The loader finds a library in its own directories only through its cache.
if [[ -z ${DESTDIR:-} && -w /etc/ld.so.cache ]] && grep -qsxF -- "$lib" /etc/ld.so.conf /etc/ld.so.conf.d/*; then
    /sbin/ldconfig
fi
