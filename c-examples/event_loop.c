/* A single-threaded server: the cache has no thread, and sessions expire within the loop's ticks. */
#define _POSIX_C_SOURCE 200809L

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <kvcache.h>

enum { SESSIONS = 5, TICK_BUDGET_US = 500 };

static void check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
}

/* Without a maintenance thread this runs only within our own calls, so it needs no lock. */
static void on_removal(void *open_sessions, kvcache_t *cache, const kvcache_removal_t *gone) {
    (void)cache;
    if (gone->cause == KVCACHE_CAUSE_REPLACED) return;
    printf("%.*s has ended\n", (int)gone->key_len, (const char *)gone->key);
    --*(int *)open_sessions;
}

int main(void) {
    int open_sessions = 0;
    kvcache_options_t options = {.size = sizeof options, .context = &open_sessions, .on_removal = on_removal};
    kvcache_t *cache;
    check(kvcache_open_with("maxmemory 16mb; maintenance manual", &options, &cache));

    for (int id = 1; id <= SESSIONS; id++) {
        char key[32];
        int len = snprintf(key, sizeof key, "session:%d", id);
        open_sessions++;
        check(kvcache_set(cache, key, (size_t)len, "state", 5, 20 * id));
    }

    while (open_sessions > 0) {
        uint64_t next_ms;
        check(kvcache_tick(cache, TICK_BUDGET_US, &next_ms));
        poll(NULL, 0, (int)next_ms); /* your sockets go here */
    }

    kvcache_close(cache);
    return 0;
}
