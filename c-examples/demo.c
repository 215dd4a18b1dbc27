/* Two threads write several times the limit into a cache; the kernel says what that cost. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <kvcache.h>

enum { THREADS = 2, REQUESTS = 3000000, MAX_VALUE = 1000, HOUR_MS = 3600 * 1000 };

static kvcache_t *cache;

typedef struct {
    pthread_t thread;
    uint64_t random, bytes_written;
} worker_t;

static void check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
}

/* Reads a key, and writes it on a miss. Some keys are far more popular than others. */
static void *look_aside(void *argument) {
    worker_t *worker = argument;
    uint64_t random = worker->random, bytes_written = 0;
    char value[MAX_VALUE] = {0};
    for (int request = 0; request < REQUESTS; request++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        uint64_t key = (random >> 38) >> (random >> 24 & 15);
        kvcache_status_t status = kvcache_get(cache, &key, sizeof key, value, sizeof value, NULL);
        if (status == KVCACHE_NOT_FOUND) {
            size_t len = 20 + key % (request < REQUESTS / 2 ? 100 : 900); /* values grow halfway */
            status = kvcache_set(cache, &key, sizeof key, value, len, HOUR_MS);
            bytes_written += sizeof key + len;
        }
        check(status);
    }
    worker->bytes_written = bytes_written;
    return NULL;
}

static double resident_mib(void) {
    char line[256];
    double kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, "RssAnon: %lf", &kib);
    if (status) fclose(status);
    return kib / 1024;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double figure(const char *name) {
    uint64_t value;
    check(kvcache_stat(cache, name, &value));
    return (double)value;
}

int main(void) {
    double before = resident_mib(), written = 0;
    check(kvcache_open("maxmemory 128mb", &cache));

    worker_t workers[THREADS];
    double start = seconds();
    for (int i = 0; i < THREADS; i++) {
        workers[i].random = (uint64_t)i + 1;
        if (pthread_create(&workers[i].thread, NULL, look_aside, &workers[i]) != 0) return 1;
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        written += (double)workers[i].bytes_written / (1 << 20);
    }
    double elapsed = seconds() - start;

    double limit = figure("maxmemory") / (1 << 20), resident = resident_mib() - before;
    printf("limit      %8.1f MiB\n", limit);
    printf("written    %8.1f MiB  (%.1f times the limit, from %d threads)\n", written, written / limit, THREADS);
    printf("resident   %8.1f MiB  (%.3f of the limit, as the kernel counts it)\n", resident, resident / limit);
    printf("entries    %8.0f\n", figure("keys"));
    printf("hit ratio  %8.1f %%\n", 100 * figure("keyspace_hits") / (THREADS * REQUESTS));
    printf("speed      %8.1f million requests a second\n", THREADS * REQUESTS / elapsed / 1e6);

    kvcache_close(cache);
    return resident <= limit + 1 ? 0 : 1;
}
