/* Loads the library at run time, and unloads it while a thread that has used it is still alive. */
#define _POSIX_C_SOURCE 200809L

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <kvcache.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
/* ISO C has no cast from an object pointer to a function pointer. */
#define FIND(name) REQUIRE((*(void **)&api.name = dlsym(library, "kvcache_" #name)) != NULL)

static struct {
    kvcache_status_t (*open)(const char *, kvcache_t **);
    void (*close)(kvcache_t *);
    kvcache_status_t (*set)(kvcache_t *, const void *, size_t, const void *, size_t, int64_t);
    kvcache_status_t (*get)(kvcache_t *, const void *, size_t, void *, size_t, size_t *);
} api;

static pthread_barrier_t turn;

static void *use(void *cache) {
    char value[200] = "v", copy[sizeof value];
    for (int key = 0; key < 20000; key++) {
        REQUIRE(api.set(cache, &key, sizeof key, value, sizeof value, 60000) == KVCACHE_OK);
        REQUIRE(api.get(cache, &key, sizeof key, copy, sizeof copy, NULL) == KVCACHE_OK);
        REQUIRE(memcmp(value, copy, sizeof value) == 0);
    }
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn); /* This thread's destructors run after the dlclose. */
    return NULL;
}

int main(void) {
    REQUIRE(pthread_barrier_init(&turn, NULL, 2) == 0);
    for (int round = 0; round < 3; round++) {
        void *library = dlopen("libkvcache.so.0", RTLD_NOW | RTLD_LOCAL);
        REQUIRE(library != NULL);
        FIND(open), FIND(close), FIND(set), FIND(get);

        kvcache_t *cache;
        pthread_t thread;
        REQUIRE(api.open("maxmemory 4mb", &cache) == KVCACHE_OK);
        REQUIRE(pthread_create(&thread, NULL, use, cache) == 0);
        pthread_barrier_wait(&turn);
        api.close(cache);
        REQUIRE(dlclose(library) == 0);
        pthread_barrier_wait(&turn);
        REQUIRE(pthread_join(thread, NULL) == 0);
    }
    return 0;
}
