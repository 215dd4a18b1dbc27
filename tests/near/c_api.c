/* The near cache's C calls. The argument is the URL of a server that has a list called "list". */

#define _POSIX_C_SOURCE 200809L

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kvcache.h"

#define CHECK(condition)                                                                     \
    do {                                                                                     \
        if (!(condition)) {                                                                  \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, kvcache_last_error()); \
            exit(1);                                                                         \
        }                                                                                    \
    } while (0)

static uint64_t figure(kvcache_near_t *near, const char *name) {
    uint64_t value;
    CHECK(kvcache_near_stat(near, name, &value) == KVCACHE_OK);
    return value;
}

/* Counts the network threads, and checks that they block signals. */
static int network_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], status[4096] = {0};
        snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        FILE *file = fopen(path, "r");
        if (file && fread(status, 1, sizeof status - 1, file) && strstr(status, "kvcache-near")) {
            CHECK(strtoull(strstr(status, "SigBlk:") + 7, NULL, 16) >> (SIGTERM - 1) & 1);
            count++;
        }
        if (file) fclose(file);
    }
    closedir(tasks);
    return count;
}

static void single_calls(kvcache_near_t *near) {
    char value[8];
    size_t len;
    CHECK(kvcache_near_get(near, "a", 1, value, sizeof value, &len) == KVCACHE_NOT_FOUND && len == 0);
    CHECK(kvcache_near_set(near, "a", 1, "first", 5, 0) == KVCACHE_ERR_INVALID_TTL);
    CHECK(kvcache_near_set(near, "a", 1, "first", 5, 60000) == KVCACHE_OK);
    CHECK(kvcache_near_get(near, "a", 1, NULL, 0, &len) == KVCACHE_ERR_BUFFER_TOO_SMALL && len == 5);
    CHECK(kvcache_near_get(near, "a", 1, value, sizeof value, &len) == KVCACHE_OK && !memcmp(value, "first", 5));
    CHECK(kvcache_near_get(near, "list", 4, value, sizeof value, NULL) == KVCACHE_ERR_NEAR_WRONG_TYPE);
    CHECK(kvcache_near_get(near, "a", (size_t)-1, value, sizeof value, NULL) == KVCACHE_ERR_KEY_TOO_LARGE);
    CHECK(kvcache_near_get(NULL, "a", 1, value, sizeof value, NULL) == KVCACHE_ERR_NULL);
    CHECK(kvcache_near_set(near, "kept", 4, "for good", 8, KVCACHE_NO_TTL) == KVCACHE_OK);
    CHECK(kvcache_near_set(near, "b", 1, "second", 6, KVCACHE_NO_TTL) == KVCACHE_OK);
}

static void batch(kvcache_near_t *near) {
    char first[8], second[8];
    kvcache_lookup_t lookups[] = {
        {"a", 1, first, 8, 9, 9}, {"b", 1, second, 8, 9, 9}, {"none", 4, NULL, 0, 9, 9},
        {"list", 4, NULL, 0, 9, 9}, {"kept", 4, NULL, 0, 9, 9}, {NULL, 1, NULL, 0, 9, 9},
    };
    uint64_t trips = figure(near, "near_round_trips");
    CHECK(kvcache_near_get_many(near, lookups, 6) == KVCACHE_OK && figure(near, "near_round_trips") == trips + 1);
    CHECK(lookups[0].status == KVCACHE_OK && lookups[0].value_len == 5 && !memcmp(first, "first", 5));
    CHECK(lookups[1].status == KVCACHE_OK && lookups[1].value_len == 6 && !memcmp(second, "second", 6));
    CHECK(lookups[2].status == KVCACHE_NOT_FOUND && lookups[2].value_len == 0);
    CHECK(lookups[3].status == KVCACHE_ERR_NEAR_WRONG_TYPE);
    CHECK(lookups[4].status == KVCACHE_ERR_BUFFER_TOO_SMALL && lookups[4].value_len == 8);
    CHECK(lookups[5].status == KVCACHE_ERR_NULL);
    CHECK(kvcache_near_get_many(near, NULL, 0) == KVCACHE_OK);
}

/* Neither the server nor the caller's buffer is touched for a key that is known to be absent. */
static void absent_keys(kvcache_near_t *near) {
    char value[16] = "untouched", other[8];
    size_t len = 9;
    kvcache_lookup_t lookups[] = {
        {"none", 4, value, sizeof value, 9, 9}, {"none", 4, NULL, 0, 9, 9}, {"b", 1, other, 8, 9, 9},
        {"b", 1, other, 2, 9, 9}, {"b", 1, NULL, 8, 9, 9},
    };
    uint64_t trips = figure(near, "near_round_trips");
    CHECK(kvcache_near_get(near, "none", 4, value, sizeof value, &len) == KVCACHE_NOT_FOUND && len == 0);
    CHECK(kvcache_near_get_many(near, lookups, 5) == KVCACHE_OK && figure(near, "near_round_trips") == trips);
    CHECK(lookups[0].status == KVCACHE_NOT_FOUND && lookups[0].value_len == 0 && !strcmp(value, "untouched"));
    CHECK(lookups[1].status == KVCACHE_NOT_FOUND && lookups[2].status == KVCACHE_OK && !memcmp(other, "second", 6));
    CHECK(lookups[3].status == KVCACHE_ERR_BUFFER_TOO_SMALL && lookups[3].value_len == 6);
    CHECK(lookups[4].status == KVCACHE_ERR_NULL);
}

static void writes(kvcache_near_t *near) {
    char value[8];
    size_t len;
    int64_t sum;
    CHECK(kvcache_near_incrby_ex(near, "n", 1, 1, 0, &sum) == KVCACHE_ERR_INVALID_TTL);
    CHECK(kvcache_near_incrby_ex(near, "n", 1, 40, 60000, &sum) == KVCACHE_OK && sum == 40);
    CHECK(kvcache_near_incrby(near, "n", 1, 2, &sum) == KVCACHE_OK && sum == 42);
    CHECK(kvcache_near_incrby(near, "n", 1, INT64_MAX, NULL) == KVCACHE_ERR_OVERFLOW);
    CHECK(kvcache_near_incrby(near, "kept", 4, 1, NULL) == KVCACHE_ERR_NOT_INTEGER);
    CHECK(kvcache_near_incrby(NULL, "n", 1, 1, NULL) == KVCACHE_ERR_NULL);

    CHECK(kvcache_near_pexpire(near, "n", 1, 90000, KVCACHE_EXPIRE_NX) == KVCACHE_UNCHANGED);
    CHECK(kvcache_near_pexpire(near, "n", 1, 90000, KVCACHE_EXPIRE_GT) == KVCACHE_OK);
    CHECK(kvcache_near_pexpire(near, "n", 1, 90000, 64) == KVCACHE_ERR_INVALID_ARGUMENT);
    CHECK(kvcache_near_pexpire(near, "none", 4, 90000, 0) == KVCACHE_NOT_FOUND);
    CHECK(kvcache_near_persist(near, "n", 1) == KVCACHE_OK && kvcache_near_persist(near, "n", 1) == KVCACHE_UNCHANGED);

    CHECK(kvcache_near_getdel(near, "n", 1, value, 1, &len) == KVCACHE_ERR_BUFFER_TOO_SMALL && len == 2);
    CHECK(kvcache_near_getdel(near, "n", 1, value, 2, &len) == KVCACHE_OK && len == 2 && !memcmp(value, "42", 2));
    CHECK(kvcache_near_getdel(near, "n", 1, value, 2, &len) == KVCACHE_NOT_FOUND && len == 0);

    CHECK(kvcache_near_set_if(near, "n", 1, "1", 1, 60000, KVCACHE_SET_XX, NULL, 0) == KVCACHE_UNCHANGED);
    CHECK(kvcache_near_set_if(near, "n", 1, "1", 1, 60000, KVCACHE_SET_NX, NULL, 0) == KVCACHE_OK);
    CHECK(kvcache_near_set_if(near, "n", 1, "2", 1, 60000, KVCACHE_SET_NX, NULL, 0) == KVCACHE_UNCHANGED);
    CHECK(kvcache_near_set_if(near, "n", 1, "2", 1, 60000, KVCACHE_SET_NX | KVCACHE_SET_XX, NULL, 0) ==
          KVCACHE_ERR_INVALID_ARGUMENT);
    CHECK(kvcache_near_pexpireat(near, "n", 1, INT64_MIN, 0) == KVCACHE_OK);
    CHECK(kvcache_near_del(near, "n", 1) == KVCACHE_NOT_FOUND);
}

/* The child gets errors, and its close leaves the parent's connection alone. */
static void after_fork(kvcache_near_t *near) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        CHECK(kvcache_near_get(near, "unread", 6, NULL, 0, NULL) == KVCACHE_ERR_FORKED);
        CHECK(kvcache_near_del(near, "a", 1) == KVCACHE_ERR_FORKED);
        kvcache_near_close(near);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(kvcache_near_del(near, "a", 1) == KVCACHE_OK && kvcache_near_del(near, "a", 1) == KVCACHE_NOT_FOUND);
    CHECK(figure(near, "near_lost_connections") == 0);
}

int main(int argc, char **argv) {
    kvcache_near_t *near;
    static char text[65536];
    CHECK(argc == 2);
    CHECK(kvcache_near_open("nonsense", NULL, &near) == KVCACHE_ERR_NEAR_URL && near == NULL);
    CHECK(kvcache_near_open(NULL, NULL, &near) == KVCACHE_ERR_NULL);
    CHECK(kvcache_near_open(argv[1], "appendonly yes", &near) == KVCACHE_ERR_INVALID_SETTING);
    CHECK(kvcache_near_open(argv[1], "near-timeout 20000; near-max-staleness 60000", &near) == KVCACHE_OK);
    CHECK(network_threads() == 1);

    single_calls(near);
    batch(near);
    absent_keys(near);
    writes(near);
    after_fork(near);
    CHECK(kvcache_near_config_set(near, "maxkeys", "7") == KVCACHE_OK);
    CHECK(kvcache_near_config_get(near, "maxkeys", text, sizeof text, NULL) == KVCACHE_OK && !strcmp(text, "7"));
    CHECK(kvcache_near_info(near, text, sizeof text, NULL) == KVCACHE_OK && strstr(text, "near_connections:1"));
    CHECK(kvcache_near_metrics(near, text, sizeof text, NULL) == KVCACHE_OK && strstr(text, "kvcache_near_writes"));
    kvcache_near_close(near);
    kvcache_near_close(NULL);
    return 0;
}
