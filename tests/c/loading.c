/* Loads that are begun and ended in separate calls, stale answers, and the calls on the whole keyspace. */
#include <string.h>

#include "expect.h"

static kvcache_t *cache;

/* What a caller that joined a load has heard. */
typedef struct {
    int calls;
    kvcache_status_t status;
    char value[8];
} heard_t;

static void hear(void *context, kvcache_status_t status, const void *value, size_t len) {
    heard_t *heard = context;
    heard->calls++;
    heard->status = status;
    EXPECT((value != NULL) == (status == KVCACHE_OK));
    if (value) memcpy(heard->value, value, len);
}

static int was(kvcache_value_t *value, const char *text) {
    int is_same = kvcache_value_len(value) == strlen(text) && !memcmp(kvcache_value_data(value), text, strlen(text));
    kvcache_value_release(value);
    return is_same;
}

/* Begins a load of "k", which `heard` joins. */
static kvcache_pending_t *lead(heard_t *heard) {
    kvcache_pending_t *load, *none;
    kvcache_value_t *value;
    memset(heard, 0, sizeof *heard);
    EXPECT(kvcache_begin_load(cache, BYTES("k"), hear, heard, &value, &load) == KVCACHE_MUST_LOAD && load && !value);
    EXPECT(kvcache_begin_load(cache, BYTES("k"), hear, heard, &value, &none) == KVCACHE_JOINED && !none && !value);
    EXPECT(kvcache_begin_load(cache, BYTES("k"), NULL, NULL, NULL, &none) == KVCACHE_JOINED && heard->calls == 0);
    return load;
}

static kvcache_status_t complete(kvcache_pending_t *load, const char *text, int64_t ttl_ms) {
    kvcache_status_t status = kvcache_reply_value(kvcache_pending_reply(load), text, strlen(text), ttl_ms, 0);
    return kvcache_complete_load(load, status, NULL);
}

static void each_ending_is_heard_once(void) {
    heard_t heard;
    kvcache_pending_t *load;
    kvcache_abandon_load(lead(&heard));
    EXPECT(heard.calls == 1 && heard.status == KVCACHE_ABANDONED);
    EXPECT(kvcache_complete_load(lead(&heard), -77, NULL) == KVCACHE_ERR_CALLBACK);
    EXPECT(heard.calls == 1 && heard.status == KVCACHE_ERR_CALLBACK && strstr(kvcache_last_error(), "-77"));
    EXPECT(kvcache_complete_load(lead(&heard), KVCACHE_NOT_FOUND, NULL) == KVCACHE_NOT_FOUND);
    EXPECT(heard.calls == 1 && heard.status == KVCACHE_NOT_FOUND);
    EXPECT_OK(complete(lead(&heard), "unkept", 0));
    EXPECT(heard.calls == 1 && !strcmp(heard.value, "unkept"));

    load = lead(&heard);
    EXPECT_OK(kvcache_del_prefix(cache, BYTES("k"), NULL));
    EXPECT_OK(complete(load, "purged", KVCACHE_NO_TTL));
    EXPECT(!strcmp(heard.value, "purged") && kvcache_exists(cache, BYTES("k")) == KVCACHE_NOT_FOUND);

    load = lead(&heard);
    kvcache_status_t status = kvcache_reply_not_found(kvcache_pending_reply(load), 3600000, 0);
    EXPECT(kvcache_complete_load(load, status, NULL) == KVCACHE_NOT_FOUND);
    EXPECT(kvcache_begin_load(cache, BYTES("k"), hear, &heard, NULL, &load) == KVCACHE_NOT_FOUND && !load);
    EXPECT(kvcache_del(cache, BYTES("k")) == KVCACHE_NOT_FOUND);
}

static void a_stale_value_stands_in(void) {
    heard_t heard;
    kvcache_value_t *value;
    kvcache_pending_t *none, *load = lead(&heard);
    EXPECT_OK(kvcache_reply_stale(kvcache_pending_reply(load), -1, INT64_MAX));
    EXPECT_OK(complete(load, "old", 0));
    EXPECT(kvcache_complete_load(lead(&heard), -1, &value) == KVCACHE_OK && was(value, "old"));
    EXPECT(heard.status == KVCACHE_OK && !strcmp(heard.value, "old"));

    load = lead(&heard);
    EXPECT_OK(kvcache_reply_stale(kvcache_pending_reply(load), 3600000, 0));
    EXPECT_OK(complete(load, "newer", 0));
    EXPECT(kvcache_begin_load(cache, BYTES("k"), hear, &heard, &value, &load) == KVCACHE_OK && was(value, "newer"));
    EXPECT(kvcache_begin_load(cache, BYTES("k"), hear, &heard, &value, &none) == KVCACHE_OK && was(value, "newer"));
    EXPECT(load && !none && kvcache_get(cache, BYTES("k"), NULL, 0, NULL) == KVCACHE_NOT_FOUND);
    EXPECT_OK(complete(load, "newest", KVCACHE_NO_TTL));
}

static kvcache_status_t count_and_answer(void *context, const void *key, size_t key_len, const void *value,
                                         size_t len) {
    heard_t *heard = context;
    EXPECT(key && key_len > 0 && value && len > 0);
    heard->calls++;
    return heard->status;
}

static void the_keyspace_can_be_looked_at_and_purged(void) {
    heard_t all = {.status = KVCACHE_OK}, first = {.status = 1}, failing = {.status = -1};
    char buf[8];
    size_t len;
    uint64_t deleted;
    EXPECT_OK(kvcache_set(cache, BYTES("k*"), BYTES("v"), KVCACHE_NO_TTL));
    EXPECT(kvcache_peek(cache, BYTES("k"), buf, sizeof buf, &len) == KVCACHE_OK && len == 6);
    EXPECT(kvcache_for_each(cache, count_and_answer, &all) == KVCACHE_OK && all.calls == 2);
    EXPECT(kvcache_for_each(cache, count_and_answer, &first) == KVCACHE_OK && first.calls == 1);
    EXPECT(kvcache_for_each(cache, count_and_answer, &failing) == KVCACHE_ERR_CALLBACK);
    EXPECT(kvcache_del_prefix(cache, BYTES("k*"), &deleted) == KVCACHE_OK && deleted == 1);
    EXPECT(kvcache_del_prefix(cache, NULL, 0, &deleted) == KVCACHE_OK && deleted == 1);
}

static void null_arguments_are_refused(void) {
    kvcache_pending_t *load;
    EXPECT(kvcache_begin_load(cache, BYTES("k"), hear, NULL, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_begin_load(NULL, BYTES("k"), hear, NULL, NULL, &load) == KVCACHE_ERR_NULL && !load);
    EXPECT(kvcache_complete_load(NULL, KVCACHE_OK, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_reply_stale(kvcache_pending_reply(NULL), 1, 1) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_reply_not_found(NULL, 1, 0) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_for_each(cache, NULL, NULL) == KVCACHE_ERR_NULL);
    EXPECT(kvcache_del_prefix(cache, NULL, 1, NULL) == KVCACHE_ERR_NULL);
    kvcache_abandon_load(NULL);
}

int main(void) {
    heard_t heard;
    EXPECT_OK(kvcache_open(NULL, &cache));
    each_ending_is_heard_once();
    a_stale_value_stands_in();
    the_keyspace_can_be_looked_at_and_purged();
    null_arguments_are_refused();

    kvcache_pending_t *outlives_the_cache = lead(&heard);
    kvcache_close(cache);
    EXPECT_OK(complete(outlives_the_cache, "late", 1000));
    EXPECT(heard.calls == 1 && !strcmp(heard.value, "late"));
    return 0;
}
