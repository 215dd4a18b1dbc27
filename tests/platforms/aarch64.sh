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

test_rust "$@"
test_c CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ CFLAGS=-O1 CXXFLAGS=-O0 EMULATOR="$QEMU_EXECVE"
