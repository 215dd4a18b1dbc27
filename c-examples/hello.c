/* First use. Once installed: cc hello.c $(pkg-config --cflags --libs kvcache) */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <kvcache.h>

/* Only negative statuses are errors. A missing key is not one. */
static kvcache_status_t check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
    return status;
}

int main(void) {
    const char *key = "user:1", *name = "Ada";
    kvcache_t *cache;
    check(kvcache_open("maxmemory 256mb", &cache));
    check(kvcache_set(cache, key, strlen(key), name, strlen(name), 60 * 1000));

    char value[64];
    size_t len;
    kvcache_status_t status = check(kvcache_get(cache, key, strlen(key), value, sizeof value, &len));
    if (status == KVCACHE_OK) printf("%s is %.*s\n", key, (int)len, value);

    kvcache_close(cache);
    return status;
}
