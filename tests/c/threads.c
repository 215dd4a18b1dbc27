/*
 * Threads that share data through the cache alone. `make test-sanitizers` runs this under ThreadSanitizer,
 * which must find nothing. With an argument it makes that mistake, which must be reported.
 */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

enum { ROUNDS = 1500, KEYS = 16, LONGEST = 20000 };

static kvcache_t *cache;

static void run_together(void *(*first)(void *), void *(*second)(void *)) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, first, NULL) == 0);
    second(NULL);
    EXPECT(pthread_join(thread, NULL) == 0);
}

/* Every byte of a value is the low byte of its length. */
static size_t length_in(int round) { return 1 + ((size_t)round * 7919 % LONGEST >> round % 11); }

static void check(void *unused, const void *value, size_t len) {
    (void)unused;
    for (size_t at = 0; at < len; at += 61) EXPECT(((const unsigned char *)value)[at] == (unsigned char)len);
}

static void check_one_of_many(void *unused, size_t position, const void *value, size_t len) {
    (void)position;
    check(unused, value, len);
}

static void check_removed(void *unused, kvcache_t *own, const kvcache_removal_t *gone) {
    (void)own;
    check(unused, gone->value, gone->value_len);
}

static kvcache_status_t fill(void *unused, void *value, size_t len) {
    (void)unused;
    memset(value, (int)len, len);
    return KVCACHE_OK;
}

static void *write_and_read_values(void *unused) {
    char buffer[LONGEST];
    for (int round = 0; round < ROUNDS; round++) {
        int written = round % KEYS, key = round * 7 % KEYS;
        size_t len = length_in(round);
        kvcache_value_t *held;
        fill(unused, buffer, len);
        if (round % 2) EXPECT_OK(kvcache_set(cache, &written, sizeof written, buffer, len, 1 + round % 5));
        else EXPECT_OK(kvcache_set_in_place(cache, &written, sizeof written, len, 60000, fill, NULL));

        if (kvcache_get(cache, &key, sizeof key, buffer, sizeof buffer, &len) == KVCACHE_OK) check(NULL, buffer, len);
        EXPECT(kvcache_get_borrowed(cache, &key, sizeof key, check, NULL) >= 0);
        EXPECT_OK(kvcache_get_many_borrowed(cache, &(kvcache_key_t){&key, sizeof key}, 1, check_one_of_many, NULL));
        EXPECT(kvcache_get_owned(cache, &key, sizeof key, &held) >= 0);
        if (round % 9 == 0) EXPECT(kvcache_del(cache, &key, sizeof key) >= 0);
        check(NULL, kvcache_value_data(held), kvcache_value_len(held));
        kvcache_value_release(held);
    }
    return NULL;
}

static void test_values_in_memory_that_is_reused(void) {
    kvcache_options_t options = {.size = sizeof options, .on_removal = check_removed};
    EXPECT_OK(kvcache_open_with("maxkeys 12", &options, &cache));
    run_together(write_and_read_values, write_and_read_values);
    kvcache_close(cache);
}

/* Each is written by one thread and read by another, with nothing but one kind of call in between. */
static int by_set, by_fill, by_batch, by_rename, by_counter, by_flush, by_loader, by_listener;

static void wait_until(const char *key, kvcache_status_t status) {
    while (kvcache_exists(cache, key, strlen(key)) != status) sched_yield();
}

static kvcache_status_t fill_and_publish(void *unused, void *value, size_t len) {
    by_fill = 1;
    return fill(unused, value, len);
}

static void *publish(void *unused) {
    by_set = 1;
    EXPECT_OK(kvcache_set(cache, BYTES("set"), BYTES("v"), KVCACHE_NO_TTL));
    wait_until("set", KVCACHE_NOT_FOUND);
    EXPECT_OK(kvcache_set_in_place(cache, BYTES("fill"), 1, KVCACHE_NO_TTL, fill_and_publish, NULL));
    wait_until("fill", KVCACHE_NOT_FOUND);
    by_counter = 1;
    EXPECT_OK(kvcache_incrby(cache, BYTES("counter"), 1, NULL));
    wait_until("counter", KVCACHE_NOT_FOUND);
    by_batch = 1;
    EXPECT_OK(kvcache_set_many(cache, &(kvcache_write_t){BYTES("batch"), BYTES("v"), KVCACHE_NO_TTL, 0}, 1));
    wait_until("batch", KVCACHE_NOT_FOUND);
    by_rename = 1;
    EXPECT_OK(kvcache_set(cache, BYTES("draft"), BYTES("v"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_rename(cache, BYTES("draft"), BYTES("renamed")));
    wait_until("renamed", KVCACHE_NOT_FOUND);
    by_flush = 1;
    EXPECT_OK(kvcache_flush(cache));
    return unused;
}

/* Deleting the key lets the publisher go on, so that no later call can stand in for this one. */
static void receive(const char *key, const int *data) {
    wait_until(key, KVCACHE_OK);
    EXPECT(*data == 1);
    EXPECT_OK(kvcache_del(cache, key, strlen(key)));
}

static void *subscribe(void *unused) {
    receive("set", &by_set);
    receive("fill", &by_fill);
    receive("counter", &by_counter);
    receive("batch", &by_batch);
    receive("renamed", &by_rename);
    wait_until("until flushed", KVCACHE_NOT_FOUND);
    EXPECT(by_flush == 1);
    return unused;
}

static kvcache_status_t load(void *unused, const void *key, size_t len, kvcache_reply_t *reply) {
    (void)unused;
    by_loader++;
    return kvcache_reply_value(reply, key, len, KVCACHE_NO_TTL, 0);
}

static void *get_or_load(void *unused) {
    EXPECT_OK(kvcache_get_or_load(cache, BYTES("loaded"), KVCACHE_NO_TIMEOUT, load, NULL, NULL));
    EXPECT(by_loader == 1);
    return unused;
}

static void test_a_write_publishes_what_came_before_it(void) {
    EXPECT_OK(kvcache_open(NULL, &cache));
    EXPECT_OK(kvcache_set(cache, BYTES("until flushed"), BYTES("v"), KVCACHE_NO_TTL));
    run_together(publish, subscribe);
    run_together(get_or_load, get_or_load);
    kvcache_close(cache);
}

static void free_object(void *is_freed, kvcache_t *own, const kvcache_removal_t *gone) {
    int *object;
    (void)own;
    memcpy(&object, gone->value, sizeof object);
    by_listener = *object;
    free(object);
    __atomic_store_n((int *)is_freed, 1, __ATOMIC_RELAXED);
}

static void test_the_listener_comes_after_the_write_and_before_closing(void) {
    int is_freed = 0;
    kvcache_options_t options = {.size = sizeof options, .context = &is_freed, .on_removal = free_object};
    EXPECT_OK(kvcache_open_with(NULL, &options, &cache));
    int *object = malloc(sizeof *object);
    *object = 1;
    EXPECT_OK(kvcache_set(cache, BYTES("object"), &object, sizeof object, 1));
    while (!__atomic_load_n(&is_freed, __ATOMIC_RELAXED)) sched_yield();
    kvcache_close(cache);
    EXPECT(by_listener == 1);
}

/* jemalloc holds over a hundred locks meanwhile. */
static void test_fork_while_caches_are_open(void) {
    kvcache_t *other;
    int status;
    EXPECT_OK(kvcache_open(NULL, &cache));
    EXPECT_OK(kvcache_open("name other", &other));
    pid_t child = fork();
    if (child == 0) _exit(0);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    kvcache_close(other);
    kvcache_close(cache);
}

/* The mistakes. One thread runs after the other, but nothing that the sanitizer accepts orders them. */
static const char *mistake;
static char shared[100];
static int is_first_done;

static void touch_shared(void *unused, const void *value, size_t len) {
    (void)unused, (void)value, (void)len;
    shared[0]++;
}

static void *err_first(void *unused) {
    char value[sizeof shared];
    shared[0]++;
    if (strcmp(mistake, "other-key") == 0) EXPECT_OK(kvcache_set(cache, BYTES("b"), BYTES("v"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_get(cache, BYTES("a"), value, sizeof value, NULL));
    EXPECT_OK(kvcache_stat(cache, "used_memory_rss", NULL));
    __atomic_store_n(&is_first_done, 1, __ATOMIC_RELAXED);
    return unused;
}

static void *err_second(void *unused) {
    while (!__atomic_load_n(&is_first_done, __ATOMIC_RELAXED)) sched_yield();
    if (strcmp(mistake, "in-callback") == 0) {
        EXPECT_OK(kvcache_get_borrowed(cache, BYTES("a"), touch_shared, NULL));
    } else if (strcmp(mistake, "in-buffer") == 0) {
        EXPECT_OK(kvcache_get(cache, BYTES("a"), shared, sizeof shared, NULL));
    } else if (strcmp(mistake, "in-value") == 0) {
        EXPECT_OK(kvcache_set(cache, BYTES("a"), shared, sizeof shared, KVCACHE_NO_TTL));
    } else {
        EXPECT_OK(kvcache_set(cache, BYTES("a"), BYTES("v"), KVCACHE_NO_TTL));
        shared[0]++;
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        mistake = argv[1];
        EXPECT_OK(kvcache_open(NULL, &cache));
        EXPECT_OK(kvcache_set(cache, BYTES("a"), BYTES("v"), KVCACHE_NO_TTL));
        run_together(err_first, err_second);
        kvcache_close(cache);
        return 0;
    }
    test_values_in_memory_that_is_reused();
    test_a_write_publishes_what_came_before_it();
    test_the_listener_comes_after_the_write_and_before_closing();
    test_fork_while_caches_are_open();
    return 0;
}
