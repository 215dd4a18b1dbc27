/* Eight threads read users through the cache. The slow database sees each user once. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <kvcache.h>

enum { THREADS = 8, USERS = 50, TIMEOUT_MS = 5000, TTL_MS = 5 * 60 * 1000 };

static kvcache_t *cache;
static int queries[USERS];

static void check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
}

/* Runs on the thread that missed first; the others wait for its answer. It could also return
 * KVCACHE_NOT_FOUND for a user who does not exist, or -1 if the database is down. */
static kvcache_status_t query_database(void *context, const void *key, size_t key_len, kvcache_reply_t *reply) {
    int id;
    char row[64];
    (void)context;
    memcpy(&id, key, key_len);
    queries[id]++;
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    int len = snprintf(row, sizeof row, "{\"id\": %d}", id);
    return kvcache_reply_value(reply, row, (size_t)len, TTL_MS, 0);
}

static void *serve(void *unused) {
    for (int id = 0; id < USERS; id++) {
        kvcache_value_t *user;
        check(kvcache_get_or_load(cache, &id, sizeof id, TIMEOUT_MS, query_database, NULL, &user));
        if (id == 0) printf("%.*s\n", (int)kvcache_value_len(user), (const char *)kvcache_value_data(user));
        kvcache_value_release(user);
    }
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    check(kvcache_open("maxmemory 64mb", &cache));
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, serve, NULL) != 0) return 1;
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    /* After changing a row, delete its key. A load that is still running cannot bring the old row back. */
    int changed = 7;
    check(kvcache_del(cache, &changed, sizeof changed));

    int total = 0;
    for (int id = 0; id < USERS; id++) total += queries[id];
    printf("%d requests made %d queries\n", THREADS * USERS, total);
    kvcache_close(cache);
    return total == USERS ? 0 : 1;
}
