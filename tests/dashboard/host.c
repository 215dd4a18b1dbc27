/*
 * A C host that the tests steer: one command for each line of input, and one line of output for each.
 * Caches are numbered from 0 in the order that they open.
 *
 *     open CONFIG                       the dashboard's address
 *     work CACHE COUNT MAX_LEN TTL_MS   writes new keys, and reads each and a missing one; a TTL of 0 is none
 *     set CACHE COUNT LEN               writes new keys
 *     delete CACHE COUNT                deletes the newest keys
 *     read CACHE HITS MISSES            looks for the newest key, and for a missing one
 *     load CACHE COUNT                  loads new keys
 *     config CACHE NAME VALUE
 *     flush CACHE
 *     pass SECONDS                      on a fast clock
 *     stat CACHE NAME                   the figure
 *     close CACHE
 *     respond TARGET                    through a dashboard of cache 0 with no port: status|type|body in hex
 */
#define _GNU_SOURCE

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <kvcache.h>

#include "made_up.h"

enum { MAX_CACHES = 8, MAX_VALUE = 4 << 20 };

static kvcache_t *caches[MAX_CACHES];
static char value[MAX_VALUE];
/* The newest. */
static uint64_t key;

static void check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
}

static kvcache_status_t answer(void *context, const void *wanted, size_t len, kvcache_reply_t *reply) {
    (void)context;
    return kvcache_reply_value(reply, wanted, len, KVCACHE_NO_TTL, 0);
}

static void load_next(kvcache_t *cache, unsigned count) {
    while (count-- > 0) {
        key++;
        check(kvcache_get_or_load(cache, &key, sizeof key, KVCACHE_NO_TIMEOUT, answer, NULL, NULL));
    }
}

static void set_next(kvcache_t *cache, size_t len, int64_t ttl_ms) {
    key++;
    kvcache_status_t status = kvcache_set(cache, &key, sizeof key, value, len, ttl_ms);
    if (status != KVCACHE_ERR_FULL) check(status);
}

static void look_up(kvcache_t *cache, unsigned hits, unsigned misses) {
    while (hits--) check(kvcache_get(cache, &key, sizeof key, value, sizeof value, NULL));
    while (misses--) check(kvcache_get(cache, "missing", 7, value, sizeof value, NULL));
}

static void work(kvcache_t *cache, unsigned count, unsigned max_len, int64_t ttl_ms) {
    while (count--) {
        set_next(cache, key * 7919 % max_len, ttl_ms);
        look_up(cache, 1, key % 3 == 0);
    }
}

static void respond(const char *target) {
    static kvcache_dashboard_t *dashboard;
    kvcache_response_t response;
    if (!dashboard) check(kvcache_dashboard_open(caches, 1, &dashboard));
    check(kvcache_dashboard_respond(dashboard, target, &response));
    printf("%" PRIu32 "|%s|", response.status, response.content_type);
    for (size_t i = 0; i < response.body_len; i++) printf("%02x", (unsigned char)response.body[i]);
    kvcache_response_free(&response);
}

int main(void) {
    char line[1024], text[1024], setting[1024];
    unsigned opened = 0, cache, count, len, misses;
    int64_t ttl_ms;
    uint64_t figure;
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "open %[^\n]", text) == 1 && opened < MAX_CACHES) {
            check(kvcache_open(text, &caches[opened]));
            check(kvcache_config_get(caches[opened++], "dashboard", text, sizeof text, NULL));
            printf("%s", text);
        } else if (sscanf(line, "work %u %u %u %" SCNd64, &cache, &count, &len, &ttl_ms) == 4) {
            work(caches[cache], count, len, ttl_ms ? ttl_ms : KVCACHE_NO_TTL);
        } else if (sscanf(line, "set %u %u %u", &cache, &count, &len) == 3) {
            while (count--) set_next(caches[cache], len, KVCACHE_NO_TTL);
        } else if (sscanf(line, "delete %u %u", &cache, &count) == 2) {
            for (; count--; key--) check(kvcache_del(caches[cache], &key, sizeof key));
        } else if (sscanf(line, "read %u %u %u", &cache, &count, &misses) == 3) {
            look_up(caches[cache], count, misses);
        } else if (sscanf(line, "config %u %s %s", &cache, setting, text) == 3) {
            check(kvcache_config_set(caches[cache], setting, text));
        } else if (sscanf(line, "load %u %u", &cache, &count) == 2) {
            load_next(caches[cache], count);
        } else if (sscanf(line, "flush %u", &cache) == 1) {
            check(kvcache_flush(caches[cache]));
        } else if (sscanf(line, "pass %u", &count) == 1) {
            pass(count);
        } else if (sscanf(line, "stat %u %s", &cache, text) == 2) {
            check(kvcache_stat(caches[cache], text, &figure));
            printf("%" PRIu64, figure);
        } else if (sscanf(line, "close %u", &cache) == 1) {
            kvcache_close(caches[cache]);
        } else if (sscanf(line, "respond %s", text) == 1) {
            respond(text);
        } else {
            fprintf(stderr, "not a command: %s", line);
            return 1;
        }
        putchar('\n');
        fflush(stdout);
    }
    return 0;
}
