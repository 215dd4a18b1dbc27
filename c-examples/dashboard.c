/*
 * Two caches on one dashboard, under a load that keeps changing.
 *
 *     dashboard 127.0.0.1:9121    runs until interrupted
 *     dashboard                   runs for a second, on a free port
 */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <kvcache.h>

enum { ROUND_MS = 10, PHASE_MS = 15000, MAX_VALUE = 12000 };

typedef struct {
    const char *story;
    uint64_t keys;
    size_t min_len, max_len;
    int64_t ttl_ms;
    int requests; /* in each round */
} load_t;

static const load_t PHASES[] = {
    {"small values", 16000000, 20, 120, 600000, 6000},
    {"larger values, which need longer holes than the small ones leave", 1000000, 400, 1600, 600000, 2500},
    {"short TTLs, so that keys expire before they are evicted", 8000000, 100, 400, 4000, 4500},
    {"a few large values", 60000, 3000, MAX_VALUE, 10000, 1200},
};
static const load_t THUMBNAILS = {"a steady load", 8000, 2000, MAX_VALUE, KVCACHE_NO_TTL, 100};

static void check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
}

/* The `dashboard` setting is all it takes. Caches that name the same address share the page. */
static kvcache_t *open_cache(const char *settings, const char *address) {
    char config[256];
    kvcache_t *cache;
    snprintf(config, sizeof config, "%s; dashboard %s", settings, address);
    check(kvcache_open(config, &cache));
    return cache;
}

/* Reads keys, some far more popular than others, and writes those that are missing. */
static void run_round(kvcache_t *cache, const load_t *load, long generation) {
    static uint64_t random;
    static char value[MAX_VALUE];
    for (int request = 0; request < load->requests; request++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        uint64_t id = (random >> 32) % load->keys >> (random >> 24 & 15), key[] = {(uint64_t)generation, id};
        kvcache_status_t status = kvcache_get(cache, key, sizeof key, value, sizeof value, NULL);
        if (status == KVCACHE_NOT_FOUND) {
            size_t len = load->min_len + id * 7919 % (load->max_len - load->min_len);
            status = kvcache_set(cache, key, sizeof key, value, len, load->ttl_ms);
        } else if (request % 50 == 0) {
            status = kvcache_del(cache, key, sizeof key);
        }
        check(status);
    }
}

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char **argv) {
    char address[64];
    kvcache_t *sessions = open_cache("name sessions; maxmemory 128mb", argc > 1 ? argv[1] : "0");
    check(kvcache_config_get(sessions, "dashboard", address, sizeof address, NULL));
    kvcache_t *thumbnails = open_cache("name thumbnails; maxmemory 16mb; maxmemory-policy allkeys-lfu", address);
    printf("The dashboard is at http://%s/  (Ctrl-C stops it)\n", address);

    for (long start = now_ms(), phase = -1, elapsed; (elapsed = now_ms() - start) < 1000 || argc > 1;) {
        const load_t *load = &PHASES[(size_t)(elapsed / PHASE_MS) % (sizeof PHASES / sizeof *PHASES)];
        if (phase != elapsed / PHASE_MS) {
            phase = elapsed / PHASE_MS;
            printf("Now: %s\n", load->story);
            fflush(stdout);
        }
        run_round(sessions, load, phase);
        run_round(thumbnails, &THUMBNAILS, 0);
        nanosleep(&(struct timespec){.tv_nsec = (ROUND_MS - now_ms() % ROUND_MS) * 1000000}, NULL);
    }
    kvcache_close(thumbnails);
    kvcache_close(sessions);
    return 0;
}
