#!/usr/bin/env bash
# Usage: abi.sh check|record HEADER LIBRARY
#
# Compares the ABI with the baseline beside this script, where any change but an addition fails,
# or records it as the new baseline. A test ties the header to the Rust source.
set -euo pipefail
export LC_ALL=C
action=$1 header=$2 library=$3
baseline=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

[[ $action == check ]] && known=$baseline/fields.txt || known=/dev/null
"${CC:-cc}" -E -P "$header" |
    awk -v known="$known" -v counts="$work/fields.txt" -f "$baseline/growable.awk" > "$work/api.h"
grep -oE '\bkvcache_\w+\(' "$work/api.h" | tr -d '(' | sort -u > "$work/exports.txt"
"${CC:-cc}" -E -dM "$header" |
    grep '^#define KVCACHE_' | grep -vE 'KVCACHE_(H|VERSION\w*) ' | sort > "$work/constants.txt"

# The library's debug information is Rust's. This has C's, in a pointer to each function.
sed 's/.*/__typeof__(&) *abi_&;/' "$work/exports.txt" |
    "${CC:-cc}" -x c -g -shared -fPIC -include "$work/api.h" -o "$work/probe.so" -
abidw --no-architecture --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash \
    --out-file "$work/types.abi" "$work/probe.so"

is_broken=0
# Each line of the input is a fault.
report() {
    if sed "s/^/$1: /" | grep . >&2; then return 1; fi
}

nm --dynamic --defined-only --format=just-symbols "$library" | sort > "$work/exported.txt"
comm -13 "$work/exports.txt" "$work/exported.txt" | report "exported, but not in the header" || is_broken=1
# The near cache is optional, as a whole.
grep -q ^kvcache_near_ "$work/exported.txt" && optional='^$' || optional=^kvcache_near_
comm -23 "$work/exports.txt" "$work/exported.txt" | sed "/$optional/d" |
    report "in the header, but not exported" || is_broken=1

if [[ $action == record ]]; then
    ((is_broken)) || cp "$work"/{exports.txt,fields.txt,constants.txt,types.abi} "$baseline"
    exit "$is_broken"
fi

comm -23 "$baseline/exports.txt" "$work/exports.txt" | report "removed" || is_broken=1
comm -23 "$baseline/constants.txt" "$work/constants.txt" | report "removed or changed" || is_broken=1
# Any status but 0 fails: abidiff calls a narrowed field a change, and not an incompatible one.
abidiff --no-added-syms --harmless --no-default-suppression "$baseline/types.abi" "$work/types.abi" >&2 || is_broken=1
exit "$is_broken"
