/* The limits of many small caches hold on a kernel that gives huge pages to every mapping that does not refuse them. */
#define _GNU_SOURCE

#include <sys/mman.h>
#include <sys/syscall.h>

#include "anonymous.h"

enum { MIB = 1 << 20, CACHES = 16, LIMIT = 4 * MIB };

/* Takes the place of the C library's, for the library too. It imitates the kernel's setting `always`. */
void *mmap(void *wanted, size_t len, int access, int flags, int file, off_t offset) {
    void *start = (void *)syscall(SYS_mmap, wanted, len, (long)access, (long)flags, (long)file, offset);
    if (start != MAP_FAILED && flags & MAP_ANONYMOUS) madvise(start, len, MADV_HUGEPAGE);
    return start;
}

#ifdef __GLIBC__
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
#endif

static int does_a_touch_take_a_huge_page(void) {
    char *start = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long before = anonymous_bytes();
    EXPECT(start != MAP_FAILED);
    start[2 * MIB] = 1;
    long taken = anonymous_bytes() - before;
    EXPECT(munmap(start, 4 * MIB) == 0);
    return taken > MIB;
}

static uint64_t resident_by_own_count(kvcache_t *cache) {
    uint64_t bytes;
    EXPECT_OK(kvcache_stat(cache, "used_memory_rss", &bytes));
    return bytes;
}

int main(void) {
    static const char value[100000];
    /* A few large values among many small ones. */
    const size_t lens[] = {20, 100, 60, 1500, 300, 40, 9000, 100};
    kvcache_t *caches[CACHES];
#ifdef PORTABLE
    /* POSIX has no way to refuse huge pages. */
    return 0;
#endif
    if (!does_a_touch_take_a_huge_page()) {
        fputs("skipped: this kernel gives no huge pages\n", stderr);
        return 0;
    }
    long before = anonymous_bytes();
    for (int i = 0; i < CACHES; i++) EXPECT_OK(kvcache_open("maxmemory 4mb; maintenance manual", &caches[i]));
    for (size_t key = 0; key < 8000; key++) {
        size_t len = key % 500 == 499 ? sizeof value : lens[key % (sizeof lens / sizeof *lens)];
        for (int i = 0; i < CACHES; i++) {
            EXPECT_OK(kvcache_set(caches[i], &key, sizeof key, value, len, KVCACHE_NO_TTL));
        }
        if (key % 50 == 0) EXPECT(anonymous_bytes() - before <= CACHES * LIMIT);
    }

    /* The caches are full, and their own figures miss less than one huge page. */
    long counted = 0;
    for (int i = 0; i < CACHES; i++) counted += (long)resident_by_own_count(caches[i]);
    EXPECT(counted > CACHES * LIMIT / 4 * 3 && anonymous_bytes() - before < counted + 2 * MIB);
    for (int i = 0; i < CACHES; i++) kvcache_close(caches[i]);
    return 0;
}
