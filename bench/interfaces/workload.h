/* The loop that from_c.c and from_cpp.cpp time. from_rust.rs has its twin.
 *
 * Usage: PROGRAM copy|borrow|write SECONDS CONFIG. Prints millions of calls a second. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { KEYS = 10000, KEY_LEN = 20, VALUE_LEN = 64, OFFSETS = 256, STRIDE = 7919 };

static char keys[KEYS][KEY_LEN + 1];
/* A key's value is a window into this, so that a read can be checked. */
static char values[OFFSETS + VALUE_LEN];

static inline const char *value_of(unsigned id) { return values + id % OFFSETS; }

static inline int is_value_of(unsigned id, const char *read, size_t len) {
    return len == VALUE_LEN && read[0] == value_of(id)[0] && read[VALUE_LEN - 1] == value_of(id)[VALUE_LEN - 1];
}

static inline void require(int holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(EXIT_FAILURE);
}

static inline void prepare(int argc) {
    require(argc == 4, "usage: PROGRAM copy|borrow|write SECONDS CONFIG");
    for (unsigned id = 0; id < KEYS; id++) snprintf(keys[id], sizeof keys[id], "user:session:%07u", id);
    for (unsigned i = 0; i < sizeof values; i++) values[i] = (char)i;
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Evaluates `call`, which is true on success, for each `id` in turn until the time is up. */
#define MEASURE(seconds, call)                                                                    \
    do {                                                                                          \
        const double start = now(), length = atof(seconds);                                       \
        double calls = 0;                                                                         \
        for (; now() - start < length; calls += KEYS) {                                           \
            for (unsigned turn = 0; turn < KEYS; turn++) {                                        \
                const unsigned id = turn * STRIDE % KEYS;                                         \
                require(call, "a call failed, or read the wrong bytes");                          \
            }                                                                                     \
        }                                                                                         \
        printf("%f\n", calls / (now() - start) / 1e6);                                            \
    } while (0)

#endif
