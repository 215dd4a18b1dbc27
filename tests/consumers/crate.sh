#!/usr/bin/env bash
# Builds a Rust program outside the checkout: on the sources by a git URL, and on what
# `cargo package` makes. CARGO_TARGET_DIR is the main build's, whose jemalloc is reused.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Usage: consume NAME [TAR_OPTIONS] < SOURCES.tar
consume() {
    # The path stays the same, so that cargo keeps one clone of it.
    local repository=$CARGO_TARGET_DIR/consumers/$1
    rm -rf "$repository"
    mkdir -p "$repository"
    tar -xf - -C "$repository" "${@:2}"
    git -C "$repository" init --quiet
    git -C "$repository" add --force .
    git -C "$repository" -c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign --message "$1"

    mkdir -p "$work/$1/src"
    cp examples/get_or_load.rs "$work/$1/src/main.rs"
    # The same versions and profile as the main build, or every dependency would be compiled again.
    cp Cargo.lock "$work/$1"
    cat > "$work/$1/Cargo.toml" << END
[package]
name = "$1"
edition = "2024"

[dependencies]
kvcache = { git = "file://$repository" }

$(sed -n '/^\[profile.release\]/,/^$/p' Cargo.toml)

[profile.release.package.kvcache]
opt-level = 0
END
    cargo rustc --release --manifest-path "$work/$1/Cargo.toml" -- -C opt-level=0
    "$CARGO_TARGET_DIR/release/$1"
}

git ls-files -z | tar --null --files-from - -cf - | consume by-git-url

# As a path dependency it would overwrite the main build's libkvcache.so, so it gets a repository too.
cargo package --quiet --package kvcache --allow-dirty --no-verify --target-dir "$work"
gzip -dc "$work"/package/kvcache-*.crate | consume by-package --strip-components 1
