#!/usr/bin/env bash
# Builds for AArch64 Linux, and runs the tests under QEMU. Needs Debian's g++-aarch64-linux-gnu.
set -euo pipefail
# shellcheck source=tests/platforms/cross.sh
source tests/platforms/cross.sh

use_target aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc

# This QEMU also emulates the programs that a test starts.
from_conda_forge qemu qemu-execve-aarch64
export QEMU_EXECVE=$tools/qemu/bin/qemu-execve-aarch64 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$QEMU_EXECVE

# Emulation is some ten times slower, so these are the tests that depend most on the processor and
# the page size: the index, the settings, and files written on x86-64.
cargo test --lib -- index:: config:: os:: persist::format::
cargo test --test rust -- persistence::fixtures:: expiry::
build_shared_library
# QEMU's own memory counts as resident, and it crashes when a forked child starts a thread.
test_c CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ CFLAGS=-O1 CXXFLAGS=-O0 EMULATOR="$QEMU_EXECVE" \
    SKIP='demo huge_pages resident metrics process'
