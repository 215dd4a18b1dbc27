/* Two rate limiters that any number of threads can share. Idle clients expire by themselves. */
#define _POSIX_C_SOURCE 200809L

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <kvcache.h>

enum { LIMIT = 10, WINDOW_MS = 600 * 1000, INTERVAL_MS = WINDOW_MS / LIMIT };

static kvcache_t *cache;

static kvcache_status_t check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
    return status;
}

/* A fixed window: the first request starts a counter, which expires with the window. */
static bool window_allows(const char *client) {
    int64_t requests;
    check(kvcache_incrby_ex(cache, client, strlen(client), 1, WINDOW_MS, &requests));
    return requests <= LIMIT;
}

/* A token bucket, kept as the time at which it will be full again. */
static kvcache_status_t take_token(void *context, const void *value, size_t value_len, kvcache_reply_t *reply) {
    int64_t now_ms = *(const int64_t *)context, full_at_ms = now_ms;
    if (value_len == sizeof full_at_ms) memcpy(&full_at_ms, value, value_len);
    full_at_ms = (full_at_ms > now_ms ? full_at_ms : now_ms) + INTERVAL_MS;
    if (full_at_ms - now_ms > WINDOW_MS) return KVCACHE_UNCHANGED;
    return kvcache_reply_value(reply, &full_at_ms, sizeof full_at_ms, full_at_ms - now_ms, 0);
}

static bool bucket_allows(const char *client) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    return check(kvcache_update(cache, client, strlen(client), take_token, &now_ms)) == KVCACHE_OK;
}

int main(void) {
    int by_window = 0, by_bucket = 0;
    check(kvcache_open("maxmemory 16mb", &cache));
    for (int request = 0; request < 25; request++) {
        by_window += window_allows("window:client-1");
        by_bucket += bucket_allows("bucket:client-1");
    }
    printf("of 25 requests, the window allowed %d and the bucket %d\n", by_window, by_bucket);
    kvcache_close(cache);
    return by_window == LIMIT && by_bucket == LIMIT ? 0 : 1;
}
