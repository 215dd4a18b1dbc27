/* Snapshots, the log and feeds, through the C API. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

static kvcache_t *open_cache(const char *config) {
    kvcache_t *cache;
    EXPECT(kvcache_open(config, &cache) == KVCACHE_OK);
    return cache;
}

static void snapshots(void) {
    const char *path = "not UTF-8 \xff.rdb";
    kvcache_t *saved = open_cache(NULL), *loaded = open_cache(NULL);
    kvcache_load_options_t options = {0};
    kvcache_load_report_t report;
    EXPECT(kvcache_set(saved, "key", 3, "value", 5, 3600000) == KVCACHE_OK);
    EXPECT(kvcache_save(saved, path) == KVCACHE_OK);

    options.database = 1;
    EXPECT(kvcache_load(loaded, path, &options, &report) == KVCACHE_OK);
    EXPECT(report.loaded == 0 && report.other_database == 1);
    options.reserved[6] = 1;
    EXPECT(kvcache_load(loaded, path, &options, NULL) == KVCACHE_ERR_INVALID_ARGUMENT);
    EXPECT(kvcache_load(loaded, path, NULL, NULL) == KVCACHE_OK);
    EXPECT(kvcache_exists(loaded, "key", 3) == KVCACHE_OK);

    EXPECT(truncate(path, 20) == 0);
    EXPECT(kvcache_load(loaded, path, NULL, &report) == KVCACHE_ERR_DAMAGED && report.loaded == 0);
    EXPECT(strstr(kvcache_last_error(), "at byte 20"));
    EXPECT(unlink(path) == 0 && kvcache_load(loaded, path, NULL, NULL) == KVCACHE_ERR_IO);
    EXPECT(kvcache_save(saved, "no/such/directory") == KVCACHE_ERR_IO);
    EXPECT(kvcache_save(saved, NULL) == KVCACHE_ERR_NULL && kvcache_save(NULL, path) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_load(loaded, NULL, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_sync_log(saved) == KVCACHE_ERR_INVALID_ARGUMENT);
    kvcache_close(saved);
    kvcache_close(loaded);
}

static void the_log(void) {
    const char *config = "appendonly yes; dbfilename dump.rdb";
    kvcache_t *cache = open_cache(config), *second;
    int status;
    EXPECT(kvcache_set(cache, "key", 3, "value", 5, KVCACHE_NO_TTL) == KVCACHE_OK);
    EXPECT(kvcache_sync_log(cache) == KVCACHE_OK && kvcache_rewrite_log(cache) == KVCACHE_OK);

    /* A child can neither use its parent's files nor release them. */
    pid_t child = fork();
    if (child == 0) {
        EXPECT(kvcache_set(cache, "key", 3, "child", 5, KVCACHE_NO_TTL) == KVCACHE_ERR_FORKED);
        EXPECT(kvcache_sync_log(cache) == KVCACHE_ERR_FORKED && kvcache_save(cache, "x") == KVCACHE_ERR_FORKED);
        kvcache_close(cache);
        _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0 && access("dump.rdb", F_OK) != 0);
    EXPECT(kvcache_open(config, &second) == KVCACHE_ERR_LOG_IN_USE && second == NULL);

    EXPECT(kvcache_start_log_rewrite(cache) == KVCACHE_OK);
    kvcache_close(cache);
    EXPECT(unlink("dump.rdb") == 0);
    cache = open_cache("appendonly yes");
    EXPECT(kvcache_exists(cache, "key", 3) == KVCACHE_OK);
    kvcache_close(cache);
    EXPECT(unlink("appendonly.aof") == 0);
}

/* A server forks a helper that never touches the cache, and crashes. The helper must not keep it from starting again. */
static void a_child_that_outlives_its_parent(void) {
    const char *config = "appendonly yes; dbfilename dump.rdb; save 3600 1";
    int started[2], stop[2], status;
    char byte = 0;
    EXPECT(pipe(started) == 0 && pipe(stop) == 0);
    pid_t server = fork();
    if (server == 0) {
        kvcache_t *cache = open_cache(config);
        EXPECT(kvcache_set(cache, "key", 3, "value", 5, KVCACHE_NO_TTL) == KVCACHE_OK);
        EXPECT(kvcache_rewrite_log(cache) == KVCACHE_OK);
        if (fork() == 0) {
            EXPECT(close(stop[1]) == 0 && write(started[1], &byte, 1) == 1 && read(stop[0], &byte, 1) == 0);
        }
        _exit(0);
    }
    EXPECT(close(started[1]) == 0 && read(started[0], &byte, 1) == 1);
    EXPECT(waitpid(server, &status, 0) == server && status == 0);
    kvcache_t *restarted = open_cache(config);
    EXPECT(kvcache_exists(restarted, "key", 3) == KVCACHE_OK);
    kvcache_close(restarted);
    EXPECT(close(stop[1]) == 0 && close(stop[0]) == 0 && close(started[0]) == 0);
    EXPECT(unlink("appendonly.aof") == 0 && unlink("dump.rdb") == 0);
}

static void a_batch_under_always(void) {
    kvcache_t *cache = open_cache("appendonly yes; appendfsync always");
    kvcache_write_t writes[] = {
        {"a", 1, "1", 1, KVCACHE_NO_TTL, 1}, {NULL, 1, "2", 1, 60000, 1}, {"c", 1, "3", 1, 60000, 1},
    };
    EXPECT(kvcache_set_many(cache, writes, 3) == KVCACHE_OK);
    EXPECT(writes[0].status == KVCACHE_OK && writes[1].status == KVCACHE_ERR_NULL && writes[2].status == KVCACHE_OK);
    kvcache_close(cache);
    cache = open_cache("appendonly yes");
    EXPECT(kvcache_exists(cache, "a", 1) == KVCACHE_OK && kvcache_exists(cache, "c", 1) == KVCACHE_OK);
    kvcache_close(cache);
    EXPECT(unlink("appendonly.aof") == 0);
}

static int64_t send_answer(void *answer, const void *bytes, size_t len) {
    (void)bytes, (void)len;
    return *(int64_t *)answer;
}

static int64_t receive_answer(void *answer, void *buf, size_t len) {
    return send_answer(answer, buf, len);
}

static void callbacks_that_fail(void) {
    kvcache_t *cache = open_cache("replica yes");
    int64_t answers[] = {-1, INT64_MAX, INT64_MIN, 0};
    for (int64_t *answer = answers; answer < answers + 4; answer++) {
        errno = EINTR;
        EXPECT(kvcache_feed(cache, send_answer, answer) == KVCACHE_ERR_IO);
        EXPECT(kvcache_follow(cache, receive_answer, answer) == (*answer ? KVCACHE_ERR_IO : KVCACHE_ERR_FEED_ENDED));
    }
    EXPECT(kvcache_feed(cache, NULL, NULL) == KVCACHE_ERR_NULL && kvcache_follow(cache, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_promote(NULL) == KVCACHE_ERR_NULL);
    kvcache_close(cache);
}

int main(void) {
    char directory[] = "/tmp/kvcache-XXXXXX";
    EXPECT(mkdtemp(directory) && chdir(directory) == 0);
    /* First, while there is one thread: otherwise ThreadSanitizer lets the child start none. */
    a_child_that_outlives_its_parent();
    snapshots();
    the_log();
    a_batch_under_always();
    callbacks_that_fail();
    EXPECT(rmdir(directory) == 0); /* so no draft is left */
    return 0;
}
