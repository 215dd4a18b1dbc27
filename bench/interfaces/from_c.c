/* Times reads and writes through kvcache.h. */
#define _POSIX_C_SOURCE 200809L

#include <kvcache.h>
#include <string.h>

#include "workload.h"

enum { TTL_MS = 3600 * 1000 };

static kvcache_t *cache;

static inline int write_value(unsigned id) {
    return kvcache_set(cache, keys[id], KEY_LEN, value_of(id), VALUE_LEN, TTL_MS) == KVCACHE_OK;
}

static inline int copy_value(unsigned id) {
    char buffer[VALUE_LEN];
    size_t len;
    return kvcache_get(cache, keys[id], KEY_LEN, buffer, sizeof buffer, &len) == KVCACHE_OK &&
           is_value_of(id, buffer, len);
}

struct check {
    unsigned id;
    int is_right;
};

static void check_value(void *context, const void *value, size_t len) {
    struct check *check = context;
    check->is_right = is_value_of(check->id, value, len);
}

static inline int borrow_value(unsigned id) {
    struct check check = {id, 0};
    return kvcache_get_borrowed(cache, keys[id], KEY_LEN, check_value, &check) == KVCACHE_OK && check.is_right;
}

int main(int argc, char **argv) {
    prepare(argc);
    if (kvcache_open(argv[3], &cache) != KVCACHE_OK) require(0, kvcache_last_error());
    for (unsigned id = 0; id < KEYS; id++) require(write_value(id), "a write failed");

    if (strcmp(argv[1], "copy") == 0) {
        MEASURE(argv[2], copy_value(id));
    } else if (strcmp(argv[1], "borrow") == 0) {
        MEASURE(argv[2], borrow_value(id));
    } else {
        require(strcmp(argv[1], "write") == 0, "the operation is copy, borrow or write");
        MEASURE(argv[2], write_value(id));
    }
    kvcache_close(cache);
    return 0;
}
