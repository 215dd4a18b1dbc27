/* Resident memory, as the kernel counts it, in hosts and at moments that are out of the ordinary. */
#define _DEFAULT_SOURCE

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "anonymous.h"

enum { MIB = 1 << 20, LINUX_MADV_DONTNEED_LOCKED = 24 };

static void write_values(kvcache_t *cache, size_t len, size_t total) {
    static const char value[40000];
    static int key;
    for (size_t written = 0; written < total; written += len, key++) {
        EXPECT_OK(kvcache_set(cache, &key, sizeof key, value, len, KVCACHE_NO_TTL));
    }
}

static void test_an_open_that_fails_frees_what_it_had_loaded(void) {
    char path[] = "/tmp/kvcache-resident-XXXXXX", config[128];
    kvcache_t *cache;
    EXPECT(close(mkstemp(path)) == 0);
    EXPECT_OK(kvcache_open("maxmemory 64mb", &cache));
    write_values(cache, 1000, 24 * MIB);
    EXPECT_OK(kvcache_save(cache, path));
    kvcache_close(cache);

    long before = anonymous_bytes();
    snprintf(config, sizeof config, "maxmemory 16mb; maxmemory-policy noeviction; dbfilename %s", path);
    EXPECT(kvcache_open(config, &cache) == KVCACHE_ERR_INVALID_SETTING && unlink(path) == 0);
    EXPECT(anonymous_bytes() - before < 2 * MIB);
}

/* It takes Linux 5.18, and the right to lock more addresses than RLIMIT_MEMLOCK usually gives. */
static int may_lock_memory(void) {
#ifdef PORTABLE
    /* POSIX cannot lock pages only as they are touched. */
    return 0;
#endif
    void *page = mmap(NULL, 1024L * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return madvise(page, 1, LINUX_MADV_DONTNEED_LOCKED) == 0 && mlockall(MCL_CURRENT | MCL_FUTURE) == 0;
}

static void test_the_limit_holds_in_a_host_that_locks_its_memory(void) {
    /* jemalloc maps its address map for itself, and that is then resident at once. */
    const long address_map = 8 * MIB;
    const size_t lens[] = {100, 1500, 40000};
    kvcache_t *cache;
    if (!may_lock_memory()) {
        fputs("skipped: this process cannot lock its memory\n", stderr);
        return;
    }
    long before = anonymous_bytes();
    EXPECT_OK(kvcache_open("maxmemory 64mb; maintenance manual", &cache));
    for (size_t i = 0; i < sizeof lens / sizeof *lens; i++) {
        write_values(cache, lens[i], 70 * MIB);
        EXPECT(anonymous_bytes() - before < 64 * MIB + address_map);
    }
    EXPECT_OK(kvcache_config_set(cache, "maxmemory", "8mb"));
    for (uint64_t next_ms = 0; next_ms == 0;) EXPECT_OK(kvcache_tick(cache, 100000, &next_ms));
    EXPECT(anonymous_bytes() - before < 8 * MIB + address_map);
    kvcache_close(cache);
}

int main(void) {
    test_an_open_that_fails_frees_what_it_had_loaded();
    test_the_limit_holds_in_a_host_that_locks_its_memory();
    return 0;
}
