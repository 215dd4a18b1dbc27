/* Values without a copy, get-or-load, updates, and the callbacks that a cache is opened with. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>

#include "expect.h"

static kvcache_t *cache;

static void reopen(const char *config, const kvcache_options_t *options) {
    kvcache_close(cache);
    EXPECT_OK(kvcache_open_with(config, options, &cache));
}

static uint64_t figure(const char *name) {
    uint64_t value;
    EXPECT_OK(kvcache_stat(cache, name, &value));
    return value;
}

static int is(const void *bytes, size_t len, const char *text) {
    return bytes && len == strlen(text) && memcmp(bytes, text, len) == 0;
}

static int holds(const char *key, const char *text) {
    char value[64];
    size_t len;
    return kvcache_get(cache, key, strlen(key), value, sizeof value, &len) == KVCACHE_OK && is(value, len, text);
}

/* Checks an owned value, and releases it. */
static int was(kvcache_value_t *value, const char *text) {
    int matches = is(kvcache_value_data(value), kvcache_value_len(value), text);
    kvcache_value_release(value);
    return matches;
}

static pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

static void test_version(void) {
    char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", KVCACHE_VERSION_MAJOR, KVCACHE_VERSION_MINOR, KVCACHE_VERSION_PATCH);
    EXPECT(strcmp(kvcache_version(), KVCACHE_VERSION) == 0 && strncmp(text, KVCACHE_VERSION, strlen(text)) == 0);
    EXPECT(kvcache_version_number() == KVCACHE_VERSION_NUMBER);
}

/* Replaces the key under its own reader, deeper than a thread has hazard slots. */
static void overwrite_and_nest(void *depth, const void *value, size_t len) {
    char mine[16], next[16];
    snprintf(mine, sizeof mine, "%d", *(int *)depth);
    snprintf(next, sizeof next, "%d", ++*(int *)depth);
    for (int i = 0; i < 100; i++) EXPECT_OK(kvcache_set(cache, BYTES("k"), next, strlen(next), KVCACHE_NO_TTL));
    if (*(int *)depth < 20) EXPECT_OK(kvcache_get_borrowed(cache, BYTES("k"), overwrite_and_nest, depth));
    EXPECT(is(value, len, mine));
}

static void note_length(void *lengths, size_t position, const void *value, size_t len) {
    ((long *)lengths)[position] = value ? (long)len : -1;
}

static void test_borrowed(void) {
    int depth = 0;
    reopen(NULL, NULL);
    EXPECT(kvcache_get_borrowed(cache, BYTES("k"), overwrite_and_nest, &depth) == KVCACHE_NOT_FOUND && depth == 0);
    EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("0"), KVCACHE_NO_TTL));
    EXPECT(kvcache_get_borrowed(cache, BYTES("k"), overwrite_and_nest, &depth) == KVCACHE_OK && depth == 20);

    const kvcache_key_t kinds[] = {{BYTES("k")}, {BYTES("missing")}, {NULL, 0}};
    const long expected[] = {2, -1, 0};
    kvcache_key_t keys[40];
    long lengths[40];
    EXPECT_OK(kvcache_set(cache, NULL, 0, NULL, 0, KVCACHE_NO_TTL));
    for (int i = 0; i < 40; i++) keys[i] = kinds[i % 3];
    EXPECT_OK(kvcache_get_many_borrowed(cache, keys, 40, note_length, lengths));
    for (int i = 0; i < 40; i++) EXPECT(lengths[i] == expected[i % 3]);
    keys[39].key_len = 0x10000;
    lengths[0] = 99;
    EXPECT(kvcache_get_many_borrowed(cache, keys, 40, note_length, lengths) == KVCACHE_ERR_KEY_TOO_LARGE);
    EXPECT(lengths[0] == 99);
}

static void *release_elsewhere(void *value) {
    EXPECT(was(value, "kept"));
    return NULL;
}

static void test_owned(void) {
    kvcache_value_t *first, *second;
    reopen(NULL, NULL);
    EXPECT(kvcache_get_owned(cache, BYTES("k"), &first) == KVCACHE_NOT_FOUND && first == NULL);
    EXPECT(kvcache_value_data(NULL) == NULL && kvcache_value_len(NULL) == 0);
    kvcache_value_release(NULL);

    EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("kept"), KVCACHE_NO_TTL));
    EXPECT(kvcache_get_owned(cache, BYTES("k"), NULL) == KVCACHE_OK && figure("held_values") == 0);
    EXPECT_OK(kvcache_get_owned(cache, BYTES("k"), &first));
    EXPECT_OK(kvcache_get_owned(cache, BYTES("k"), &second));
    EXPECT(kvcache_value_data(first) == kvcache_value_data(second) && figure("held_values") == 1);
    EXPECT_OK(kvcache_flush(cache));
    EXPECT(was(first, "kept"));
    reopen(NULL, NULL);
    pthread_join(start(release_elsewhere, second), NULL);
}

static kvcache_status_t fill_with_x(void *status, void *value, size_t len) {
    memset(value, 'x', len);
    return *(kvcache_status_t *)status;
}

static void test_in_place(void) {
    kvcache_status_t good = KVCACHE_OK, bad = 7;
    EXPECT(kvcache_set_in_place(cache, BYTES("k"), 3, 60000, fill_with_x, &good) == KVCACHE_OK && holds("k", "xxx"));
    EXPECT(kvcache_set_in_place(cache, BYTES("k"), 5, 60000, fill_with_x, &bad) == KVCACHE_ERR_CALLBACK);
    EXPECT(strstr(kvcache_last_error(), "returning 7"));
    EXPECT(kvcache_set_in_place(cache, BYTES("k"), 5, 0, fill_with_x, &good) == KVCACHE_ERR_INVALID_TTL);
    EXPECT(kvcache_set_in_place(cache, BYTES("k"), (size_t)-1, 1, fill_with_x, &good) == KVCACHE_ERR_VALUE_TOO_LARGE);
    EXPECT(holds("k", "xxx"));
}

/* What a callback is to do. It serves as a loader and as an updater. */
typedef struct {
    const char *value;
    uint32_t flags;
    kvcache_status_t status;
    void (*meanwhile)(void);
} script_t;

static kvcache_status_t act(void *context, const void *bytes, size_t len, kvcache_reply_t *reply) {
    const script_t *script = context;
    (void)bytes, (void)len;
    if (script->meanwhile) script->meanwhile();
    if (script->value) kvcache_reply_value(reply, script->value, strlen(script->value), 60000, script->flags);
    return script->status;
}

static kvcache_status_t load(script_t script, int64_t timeout_ms, kvcache_value_t **value) {
    return kvcache_get_or_load(cache, BYTES("k"), timeout_ms, act, &script, value);
}

static void ask_for_own_key(void) {
    EXPECT(load((script_t){.value = "inner"}, KVCACHE_NO_TIMEOUT, NULL) == KVCACHE_ERR_REENTRANT);
}

static void delete_key(void) { EXPECT(kvcache_del(cache, BYTES("k")) == KVCACHE_NOT_FOUND); }

static void *wait_and_load(void *unused) {
    kvcache_value_t *value;
    EXPECT(load((script_t){.value = "never"}, INT64_MIN, &value) == KVCACHE_ERR_TIMEOUT && value == NULL);
    EXPECT(load((script_t){.value = "never"}, 2, NULL) == KVCACHE_ERR_TIMEOUT);
    EXPECT(load((script_t){.value = "second"}, INT64_MAX - 1, &value) == KVCACHE_OK && was(value, "first"));
    return unused;
}

static pthread_t waiter;

static void gather_a_waiter(void) {
    uint64_t misses = figure("keyspace_misses");
    waiter = start(wait_and_load, NULL);
    while (figure("keyspace_misses") < misses + 3) sched_yield();
}

static void test_get_or_load(void) {
    kvcache_value_t *value;
    int64_t ttl_ms;
    reopen(NULL, NULL);
    EXPECT(load((script_t){.status = KVCACHE_NOT_FOUND}, 0, &value) == KVCACHE_NOT_FOUND && value == NULL);
    EXPECT(load((script_t){.value = "v", .status = -1}, 0, &value) == KVCACHE_ERR_CALLBACK && value == NULL);
    EXPECT(load((script_t){.status = KVCACHE_OK}, 0, NULL) == KVCACHE_ERR_INVALID_ARGUMENT);
    EXPECT(load((script_t){.value = "v", .flags = 1u << 31}, 0, NULL) == KVCACHE_ERR_INVALID_ARGUMENT);
    EXPECT(load((script_t){.value = "stale", .meanwhile = delete_key}, 0, &value) == KVCACHE_OK && was(value, "stale"));
    EXPECT(figure("keys") == 0);

    EXPECT(load((script_t){.value = "v", .meanwhile = ask_for_own_key}, 0, &value) == KVCACHE_OK && was(value, "v"));
    EXPECT(load((script_t){.status = -1}, 0, &value) == KVCACHE_OK && was(value, "v"));
    EXPECT(kvcache_pttl(cache, BYTES("k"), &ttl_ms) == KVCACHE_OK && ttl_ms > 0 && ttl_ms <= 60000);

    EXPECT_OK(kvcache_del(cache, BYTES("k")));
    EXPECT_OK(load((script_t){.value = "first", .meanwhile = gather_a_waiter}, 0, NULL));
    pthread_join(waiter, NULL);
    EXPECT(holds("k", "first"));
}

static kvcache_status_t count_to_limit(void *limit, const void *value, size_t len, kvcache_reply_t *reply) {
    int count = 0;
    if (value) memcpy(&count, value, len);
    if (count++ == *(int *)limit) return kvcache_reply_delete(reply);
    return kvcache_reply_value(reply, &count, sizeof count, KVCACHE_NO_TTL, KVCACHE_TIME_KEEP);
}

static void *count_a_thousand(void *limit) {
    for (int i = 0; i < 1000; i++) EXPECT_OK(kvcache_update(cache, BYTES("n"), count_to_limit, limit));
    return NULL;
}

static void test_update(void) {
    int limit = 2000;
    script_t leave = {.value = "ignored", .status = KVCACHE_UNCHANGED}, fail = {.value = "ignored", .status = 1};
    pthread_t other = start(count_a_thousand, &limit);
    count_a_thousand(&limit);
    pthread_join(other, NULL);
    EXPECT(kvcache_update(cache, BYTES("n"), act, &leave) == KVCACHE_UNCHANGED);
    EXPECT(kvcache_update(cache, BYTES("n"), act, &fail) == KVCACHE_ERR_CALLBACK);
    EXPECT_OK(kvcache_update(cache, BYTES("n"), count_to_limit, &limit));
    EXPECT(kvcache_update(cache, BYTES("n"), act, &leave) == KVCACHE_NOT_FOUND);
}

static void test_null_arguments(void) {
    EXPECT(kvcache_get_borrowed(cache, BYTES("k"), NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_get_many_borrowed(cache, NULL, 0, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_get_many_borrowed(cache, NULL, 1, note_length, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_get_owned(NULL, BYTES("k"), NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_set_in_place(cache, BYTES("k"), 1, 1, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_get_or_load(cache, BYTES("k"), 0, NULL, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_get_or_load(cache, NULL, 1, 0, act, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_get_or_load_borrowed(cache, BYTES("k"), 0, act, NULL, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_update(cache, BYTES("k"), NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_reply_value(NULL, BYTES("v"), 1, 0) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_reply_delete(NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_open_with(NULL, NULL, NULL) == KVCACHE_ERR_NULL);
}

typedef struct {
    uint64_t now_ms;
    char heard[256];
} host_t;

static uint64_t monotonic_ms(void *host) { return ((host_t *)host)->now_ms; }
static int64_t unix_ms(void *host) { return 1700000000000 + (int64_t)((host_t *)host)->now_ms; }
static void log_line(void *host, const char *message) { snprintf(((host_t *)host)->heard, 256, "%s", message); }

static void listen(void *host, kvcache_t *own, const kvcache_removal_t *gone) {
    char *heard = ((host_t *)host)->heard;
    sprintf(heard + strlen(heard), "%.*s=%.*s:%u ", (int)gone->key_len, (const char *)gone->key, (int)gone->value_len,
            (const char *)gone->value, (unsigned)gone->cause);
    EXPECT(own == cache && kvcache_del(own, BYTES("missing")) == KVCACHE_NOT_FOUND);
    kvcache_close(own);
    EXPECT(strstr(kvcache_last_error(), "cannot close its own cache"));
}

/* A limit, and a length that is too much for it. jemalloc's pages are larger on AArch64, and so is the least limit. */
#ifdef __aarch64__
#define SMALL_LIMIT "maxmemory 4mb"
#define TOO_MUCH 2097152
#define TOO_MUCH_TEXT "2097152"
#else
#define SMALL_LIMIT "maxmemory 2mb"
#define TOO_MUCH 1048576
#define TOO_MUCH_TEXT "1048576"
#endif

static kvcache_status_t load_too_much(void *context, const void *key, size_t len, kvcache_reply_t *reply) {
    static const char large[TOO_MUCH];
    (void)context, (void)key, (void)len;
    return kvcache_reply_value(reply, large, sizeof large, KVCACHE_NO_TTL, 0);
}

static void test_listener_log_and_clock(void) {
    host_t host = {.now_ms = 1000};
    int64_t deadline;
    reopen(SMALL_LIMIT "; maxkeys 1; maintenance manual",
           &(kvcache_options_t){sizeof(kvcache_options_t), &host, listen, log_line, monotonic_ms, unix_ms});
    EXPECT_OK(kvcache_set(cache, BYTES("a"), BYTES("1"), 50));
    EXPECT(kvcache_pexpiretime(cache, BYTES("a"), &deadline) == KVCACHE_OK && deadline == 1700000001050);
    host.now_ms += 51;
    EXPECT_OK(kvcache_tick(cache, 1000000, NULL));
    EXPECT_OK(kvcache_set(cache, BYTES("b"), BYTES("2"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_set(cache, BYTES("c"), BYTES("3"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_set(cache, BYTES("c"), BYTES("4"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_del(cache, BYTES("c")));
    EXPECT_OK(kvcache_set(cache, BYTES("d"), BYTES("5"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_flush(cache));
    EXPECT_OK(kvcache_tick(cache, 1000000, NULL));
    EXPECT(strcmp(host.heard, "a=1:1 b=2:2 c=3:3 c=4:4 d=5:5 ") == 0);

    EXPECT_OK(kvcache_get_or_load(cache, BYTES("k"), 0, load_too_much, NULL, NULL));
    EXPECT(strstr(host.heard, "the value has " TOO_MUCH_TEXT " bytes"));
    reopen(NULL, NULL);
}

static void pass_on(void *other, kvcache_t *own, const kvcache_removal_t *gone) {
    (void)own;
    EXPECT_OK(kvcache_del(other, gone->key, gone->key_len));
}

static void close_from_log(void *refusals, const char *message) {
    (void)message;
    kvcache_close(cache);
    *(int *)refusals += strstr(kvcache_last_error(), "cannot close its own cache") != NULL;
}

static void close_from_listener(void *refusals, kvcache_t *own, const kvcache_removal_t *gone) {
    (void)own, (void)gone;
    close_from_log(refusals, "");
}

static void test_no_callback_waits_for_itself_by_closing(void) {
    int refusals = 0;
    kvcache_t *other;
    kvcache_options_t options = {.size = sizeof options, .context = &refusals, .log = close_from_log};
    reopen(SMALL_LIMIT, &options);
    EXPECT_OK(kvcache_get_or_load(cache, BYTES("k"), 0, load_too_much, NULL, NULL));
    EXPECT(refusals == 1);

    /* One cache's listener runs another's, which closes the first. */
    options.on_removal = close_from_listener;
    EXPECT_OK(kvcache_open_with(NULL, &options, &other));
    reopen(NULL, &(kvcache_options_t){.size = sizeof options, .context = other, .on_removal = pass_on});
    EXPECT_OK(kvcache_set(other, BYTES("k"), BYTES("v"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("v"), KVCACHE_NO_TTL));
    EXPECT(kvcache_del(cache, BYTES("k")) == KVCACHE_OK && refusals == 2);
    reopen(NULL, NULL);
    kvcache_close(other);
}

static void test_a_long_message_is_cut_between_characters(void) {
    char name[3002] = "x";
    for (int i = 0; i < 1000; i++) strcat(name, "\xe2\x82\xac");
    for (int skipped = 0; skipped < 2; skipped++) {
        EXPECT(kvcache_stat(cache, name + skipped, NULL) == KVCACHE_ERR_UNKNOWN_STAT);
        EXPECT(strchr(kvcache_last_error(), '\0')[-1] == '\xac');
    }
}

static void test_options_of_other_versions(void) {
    host_t host = {0};
    kvcache_t *refused;
    struct {
        kvcache_options_t known;
        uint64_t newer;
    } future = {{.size = sizeof future, .context = &host}, 0};
    reopen(NULL, &future.known);
    future.newer = 1;
    EXPECT(kvcache_open_with(NULL, &future.known, &refused) == KVCACHE_ERR_INVALID_ARGUMENT && refused == NULL);

    /* On the heap, so that a memory checker sees any read past its end. */
    const size_t old_size = offsetof(kvcache_options_t, log);
    void *old = malloc(old_size);
    memcpy(old, &(kvcache_options_t){.size = old_size, .context = &host, .on_removal = listen}, old_size);
    reopen("maintenance manual", old);
    free(old);
    EXPECT_OK(kvcache_set(cache, BYTES("a"), BYTES("1"), 60000));
    EXPECT_OK(kvcache_del(cache, BYTES("a")));
    EXPECT(strcmp(host.heard, "a=1:4 ") == 0);

    const kvcache_options_t bad[] = {
        {.size = 0}, {.size = 21}, {.size = (size_t)-8}, {.size = sizeof(kvcache_options_t), .unix_ms = unix_ms}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        EXPECT(kvcache_open_with(NULL, &bad[i], &refused) == KVCACHE_ERR_INVALID_ARGUMENT);
    }
    reopen(NULL, NULL);
}

typedef struct {
    sem_t entered;
    int has_left;
} slow_t;

static void listen_slowly(void *context, kvcache_t *own, const kvcache_removal_t *gone) {
    slow_t *slow = context;
    sem_post(&slow->entered);
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    EXPECT_OK(kvcache_set(own, gone->key, gone->key_len, BYTES("back"), KVCACHE_NO_TTL));
    slow->has_left = 1;
}

static void test_closing_waits_for_the_listener(void) {
    slow_t slow = {.has_left = 0};
    sem_init(&slow.entered, 0, 0);
    kvcache_options_t options = {.size = sizeof options, .context = &slow, .on_removal = listen_slowly};
    reopen(NULL, &options);
    EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("v"), 20));
    sem_wait(&slow.entered);
    reopen(NULL, NULL);
    EXPECT(slow.has_left);
}

int main(void) {
    test_version();
    test_borrowed();
    test_owned();
    test_in_place();
    test_get_or_load();
    test_update();
    test_null_arguments();
    test_listener_log_and_clock();
    test_no_callback_waits_for_itself_by_closing();
    test_a_long_message_is_cut_between_characters();
    test_options_of_other_versions();
    test_closing_waits_for_the_listener();
    kvcache_close(cache);
    return 0;
}
