#!/usr/bin/env bash
# Usage: test.sh LIBRARY
# Shows that the ABI check lets additions through, and nothing else.
set -euo pipefail
library=$1
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Usage: expect passes|fails SED_SCRIPT [LIBRARY]
expect() {
    local outcome=passes
    sed -E "$2" include/kvcache.h > "$work/kvcache.h"
    if [[ -n $2 ]] && cmp -s include/kvcache.h "$work/kvcache.h"; then
        echo "the edit no longer changes the header: $2" >&2
        exit 1
    fi
    abi/abi.sh check "$work/kvcache.h" "${3:-$library}" 2> "$work/report" || outcome=fails
    if [[ $outcome != "$1" ]] || grep -q 'error:' "$work/report"; then
        echo "the ABI check $outcome with: $2 ${3:-}" | cat - "$work/report" >&2
        exit 1
    fi
}

# A library that exports the real one's names, edited by a sed script.
stand_in() {
    nm --dynamic --defined-only --format=just-symbols "$library" | sed "$1" | sed 's/.*/char &;/' |
        "${CC:-cc}" -x c -shared -o "$work/stand-in.so" -
    echo "$work/stand-in.so"
}

expect passes 's/^#define KVCACHE_OK 0/&\n#define KVCACHE_NEW 9/'
expect passes 's/^\} kvcache_options_t;/void *newer; &/'
expect passes 's/^void kvcache_close.*/& void kvcache_new(void);/' "$(stand_in 's/^kvcache_close$/&\nkvcache_new/')"

expect fails 's/^(#define KVCACHE_NOT_FOUND) 1/\1 3/'
expect fails 's/uint32_t cause;/uint16_t cause;/'
expect fails 's/^    size_t size;/uint32_t size;/; s/^\} kvcache_options_t;/void *newer; &/'
expect fails 's/^\} kvcache_lookup_t;/void *newer; &/'
expect fails 's/^    size_t size;/& void *inserted;/'
expect fails 's/(\*kvcache_scan_fn\)\(void \*context,) const void \*key, size_t key_len/\1 size_t key_len, const void *key/'
expect fails 's/(kvcache_pttl\(.*) int64_t \*ttl_ms/\1 uint64_t *ttl_ms/'
expect fails 's/(kvcache_flush\(.*cache)\)/\1, uint32_t flags)/'
expect fails '/^kvcache_status_t kvcache_flush/d' "$(stand_in '/^kvcache_flush$/d')"
expect fails '' "$(stand_in '/^kvcache_flush$/d')"
expect fails '' "$(stand_in 's/^kvcache_close$/&\nmalloc_leaked/')"
