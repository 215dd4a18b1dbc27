/* The plain commands from C, and what each kind of bad input gets. */
#include <string.h>

#include "expect.h"

enum { HOUR_MS = 3600 * 1000 };

/* The call fails with this code, and a message that has these words. */
#define EXPECT_ERROR(call, code, words) EXPECT((call) == (code) && strstr(kvcache_last_error(), words))

static kvcache_t *cache;

static void expect_untouched(void) {
    char value[8];
    size_t len;
    int64_t ttl;
    EXPECT_OK(kvcache_get(cache, BYTES("k"), value, sizeof value, &len));
    EXPECT_OK(kvcache_pttl(cache, BYTES("k"), &ttl));
    EXPECT(len == 3 && memcmp(value, "old", 3) == 0 && ttl > HOUR_MS / 2 && ttl <= HOUR_MS);
}

static void bad_input_has_its_own_code_and_changes_nothing(void) {
    static char large[3 << 20];
    char small[2];
    size_t len = 0;
    EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("old"), HOUR_MS));

    EXPECT_ERROR(kvcache_set(NULL, BYTES("k"), BYTES("v"), 1), KVCACHE_ERR_NULL, "cache");
    EXPECT_ERROR(kvcache_set(cache, NULL, 1, BYTES("v"), 1), KVCACHE_ERR_NULL, "key");
    EXPECT_ERROR(kvcache_set(cache, BYTES("k"), NULL, 1, 1), KVCACHE_ERR_NULL, "value");
    EXPECT_ERROR(kvcache_get(cache, BYTES("k"), NULL, 8, &len), KVCACHE_ERR_NULL, "buf");
    EXPECT_ERROR(kvcache_set(cache, large, 65536, BYTES("v"), 1), KVCACHE_ERR_KEY_TOO_LARGE, "65536");
    EXPECT_ERROR(kvcache_set(cache, BYTES("k"), large, sizeof large, 1), KVCACHE_ERR_VALUE_TOO_LARGE, "third");
    EXPECT(kvcache_append(cache, BYTES("k"), large, SIZE_MAX, NULL) == KVCACHE_ERR_VALUE_TOO_LARGE);
    EXPECT_ERROR(kvcache_incrby(cache, BYTES("k"), 1, NULL), KVCACHE_ERR_NOT_INTEGER, "integer");
    EXPECT_ERROR(kvcache_object_freq(cache, BYTES("k"), NULL), KVCACHE_ERR_NOT_TRACKED, "allkeys-adaptive");
    EXPECT_ERROR(kvcache_config_set(cache, "maxmem", "1gb"), KVCACHE_ERR_UNKNOWN_SETTING, "maxmem");
    EXPECT_ERROR(kvcache_config_set(cache, "maxmemory", "mb"), KVCACHE_ERR_INVALID_SETTING, "unit");
    EXPECT_ERROR(kvcache_config_set(cache, "maintenance", "thread"), KVCACHE_ERR_INVALID_SETTING, "opened");
    EXPECT_ERROR(kvcache_stat(cache, "hits", NULL), KVCACHE_ERR_UNKNOWN_STAT, "hits");

    EXPECT_ERROR(kvcache_get(cache, BYTES("k"), NULL, 0, &len), KVCACHE_ERR_BUFFER_TOO_SMALL, "3 are needed");
    EXPECT(len == 3);
    EXPECT(kvcache_getdel(cache, BYTES("k"), small, sizeof small, &len) == KVCACHE_ERR_BUFFER_TOO_SMALL);
    EXPECT(kvcache_getex(cache, BYTES("k"), 1, 0, small, sizeof small, &len) == KVCACHE_ERR_BUFFER_TOO_SMALL);
    EXPECT(kvcache_set_get(cache, BYTES("k"), BYTES("v"), 1, 0, NULL, 0, small, sizeof small, &len) ==
           KVCACHE_ERR_BUFFER_TOO_SMALL);

    const uint32_t bad_flags[] = {KVCACHE_SET_NX | KVCACHE_SET_XX, KVCACHE_TIME_KEEP, 8, 1u << 31};
    for (size_t i = 0; i < sizeof bad_flags / sizeof *bad_flags; i++) {
        EXPECT(kvcache_set_if(cache, BYTES("k"), BYTES("v"), 1, bad_flags[i], NULL, 0) == KVCACHE_ERR_INVALID_ARGUMENT);
    }
    EXPECT(kvcache_pexpire(cache, BYTES("k"), 1, KVCACHE_EXPIRE_NX | KVCACHE_EXPIRE_GT) == KVCACHE_ERR_INVALID_ARGUMENT);
    EXPECT(kvcache_pexpire(cache, BYTES("k"), 1, 16) == KVCACHE_ERR_INVALID_ARGUMENT);
    expect_untouched();
}

static void extreme_times_never_wrap(void) {
    const int64_t times[] = {0, -1, INT64_MIN, INT64_MIN + 1, INT64_MAX - 1, INT64_MAX / 1000, (int64_t)1 << 49};
    kvcache_status_t (*const expires[])(kvcache_t *, const void *, size_t, int64_t, uint32_t) = {
        kvcache_pexpire, kvcache_pexpireat, kvcache_expire, kvcache_expireat};
    char value[8];
    for (size_t i = 0; i < sizeof times / sizeof *times; i++) {
        int64_t time = times[i];
        kvcache_status_t refusal = time <= 0 ? KVCACHE_ERR_INVALID_TTL : KVCACHE_ERR_TIME_RANGE;
        EXPECT(kvcache_set(cache, BYTES("k"), BYTES("v"), time) == refusal);
        EXPECT(kvcache_set_if(cache, BYTES("far"), BYTES("v"), time, KVCACHE_TIME_UNIX, NULL, 0) ==
               (time > 0 ? KVCACHE_OK : refusal));
        EXPECT(kvcache_getex(cache, BYTES("k"), time, 0, value, sizeof value, NULL) == refusal);
        EXPECT(kvcache_incrby_ex(cache, BYTES("new"), 1, time, NULL) == refusal);
        for (int call = 0; call < 4; call++) {
            expect_untouched();
            if (time > 0 && (call == 1 || (call == 3 && time <= INT64_MAX / 1000))) {
                int64_t unix_ms;
                EXPECT_OK(expires[call](cache, BYTES("far"), time, 0));
                EXPECT(kvcache_pexpiretime(cache, BYTES("far"), &unix_ms) == KVCACHE_OK && unix_ms == 253402300799999);
                continue;
            }
            if (time > 0 || (call >= 2 && time < -1)) {
                EXPECT(expires[call](cache, BYTES("k"), time, 0) == KVCACHE_ERR_TIME_RANGE);
                continue;
            }
            EXPECT_OK(expires[call](cache, BYTES("k"), time, 0));
            EXPECT(kvcache_exists(cache, BYTES("k")) == KVCACHE_NOT_FOUND);
            EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("old"), HOUR_MS));
        }
    }
    EXPECT_OK(kvcache_pexpireat(cache, BYTES("far"), INT64_MAX, 0));
    EXPECT_OK(kvcache_del(cache, BYTES("far")));
    EXPECT(kvcache_pexpire(cache, BYTES("k"), INT64_MAX, 0) == KVCACHE_ERR_TIME_RANGE);
    expect_untouched();
}

static void batches_report_for_each_item(void) {
    enum { COUNT = 40 };
    int keys[COUNT], values[COUNT];
    kvcache_write_t writes[COUNT];
    kvcache_lookup_t lookups[COUNT];
    for (int i = 0; i < COUNT; i++) {
        keys[i] = i;
        writes[i] = (kvcache_write_t){&keys[i], sizeof(int), &keys[i], sizeof(int), i == 3 ? 0 : KVCACHE_NO_TTL, 99};
        lookups[i] = (kvcache_lookup_t){i == 17 ? NULL : &keys[i], sizeof(int), &values[i], i == 20 ? 1 : sizeof(int), 99, 99};
    }
    EXPECT_OK(kvcache_set_many(cache, writes, COUNT));
    EXPECT_OK(kvcache_get_many(cache, lookups, COUNT));
    EXPECT_OK(kvcache_get_many(cache, NULL, 0));
    EXPECT(writes[3].status == KVCACHE_ERR_INVALID_TTL && lookups[3].status == KVCACHE_NOT_FOUND);
    EXPECT(lookups[17].status == KVCACHE_ERR_NULL);
    EXPECT(lookups[20].status == KVCACHE_ERR_BUFFER_TOO_SMALL && lookups[20].value_len == sizeof(int));
    for (int i = 0; i < COUNT; i++) {
        EXPECT(i == 3 || i == 17 || i == 20 || (lookups[i].status == KVCACHE_OK && values[i] == i));
    }
}

static void count_key(void *count, const void *key, size_t key_len) {
    EXPECT_OK(kvcache_exists(cache, key, key_len));
    ++*(int *)count;
}

static void scans_settings_and_statistics(void) {
    uint64_t cursor = 0, keys, figures[11], sum = 0;
    int count = 0;
    EXPECT_OK(kvcache_set(cache, NULL, 0, NULL, 0, KVCACHE_NO_TTL));
    do EXPECT_OK(kvcache_scan(cache, &cursor, BYTES("????"), 5, count_key, &count));
    while (cursor != 0);
    EXPECT(kvcache_dbsize(cache, &keys) == KVCACHE_OK && keys == 41 && count == 39);

    char text[8192];
    EXPECT(kvcache_config_get(cache, "MAXMEMORY", text, sizeof text, NULL) == KVCACHE_OK && !strcmp(text, "8388608"));
    EXPECT(kvcache_info(cache, text, sizeof text, NULL) == KVCACHE_OK && strstr(text, "db0:keys=41,expires=1,"));

    const char *names[] = {"used_memory_rss", "mem_payload", "mem_headers", "mem_rounding", "mem_index", "mem_policy",
                           "mem_slab_slack", "mem_dirty", "mem_metadata", "mem_held", "mem_buffers"};
    EXPECT_OK(kvcache_stats(cache, names, figures, 11));
    for (int i = 1; i < 11; i++) sum += figures[i];
    EXPECT(sum == figures[0]);

    kvcache_size_class_t classes[64];
    size_t in_use;
    EXPECT(kvcache_size_classes(cache, classes, 64, &in_use) == KVCACHE_OK && in_use >= 2);
    EXPECT(classes[1].size == 32 && classes[1].used >= 40 && classes[1].capacity >= classes[1].used);

    EXPECT_OK(kvcache_flush(cache));
    EXPECT_OK(kvcache_tick(cache, 1000, NULL));
    EXPECT(kvcache_stat(cache, "keys", &keys) == KVCACHE_OK && keys == 0);
}

int main(void) {
    EXPECT_ERROR(kvcache_open(NULL, NULL), KVCACHE_ERR_NULL, "cache");
    EXPECT_ERROR(kvcache_open("hz 10\r\nmaxmemory-policy lru", &cache), KVCACHE_ERR_INVALID_SETTING, "line 2");
    EXPECT(cache == NULL && strcmp(kvcache_strerror(KVCACHE_ERR_FULL), kvcache_strerror(12345)) != 0);
    kvcache_close(NULL);

    EXPECT_OK(kvcache_open("maxmemory 8 MiB; maintenance manual", &cache));
    bad_input_has_its_own_code_and_changes_nothing();
    extreme_times_never_wrap();
    batches_report_for_each_item();
    scans_settings_and_statistics();
    kvcache_close(cache);
    return 0;
}
