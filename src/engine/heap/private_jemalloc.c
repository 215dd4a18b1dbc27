/*
 * Options for the jemalloc inside libkvcache.so and the installed libkvcache.a, which nothing else
 * can call. Only those two get this file, so a Rust host's own jemalloc is left as it is.
 */
#undef _FORTIFY_SOURCE /* It would define readlink too. */
#undef _FILE_OFFSET_BITS /* It would rename mmap. */
#undef _TIME_BITS
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#endif

/*
 * By default each thread gets a cache and an arena: some 100 KiB outside every limit, that we would never use.
 * Huge pages would be outside every limit too.
 */
const char *_rjem_malloc_conf = "narenas:1,tcache:false,thp:never";

/*
 * jemalloc also takes options from a variable and a symbolic link, whose names every Rust program with a
 * jemalloc shares. Options that are meant for one of those can make ours print, or abort the host. So the
 * functions below deny that the two exist. Being hidden, they replace the C library's within this library only.
 */
#define WITHIN_THIS_LIBRARY __attribute__((visibility("hidden")))

#ifdef __linux__
WITHIN_THIS_LIBRARY char *secure_getenv(const char *name) {
    return strcmp(name, "_RJEM_MALLOC_CONF") == 0 || getauxval(AT_SECURE) ? NULL : getenv(name);
}
#else
/* Where there is no secure_getenv, jemalloc asks this before it reads the environment. */
WITHIN_THIS_LIBRARY int issetugid(void) { return 1; }
#endif

WITHIN_THIS_LIBRARY ssize_t readlink(const char *path, char *target, size_t len) {
    if (strcmp(path, "/etc/_rjem_malloc.conf") != 0) return readlinkat(AT_FDCWD, path, target, len);
    errno = ENOENT;
    return -1;
}

/*
 * `thp:never` does not cover jemalloc's own records. Each cache touches a page or so of its address map, and
 * where the kernel gives huge pages unasked, that would take 2 MiB. It is weak, so that a test can make it fail.
 */
#ifdef __linux__
WITHIN_THIS_LIBRARY __attribute__((weak))
void *mmap(void *at, size_t len, int access, int flags, int fd, off_t offset) {
#ifdef __GLIBC__
    /* The same function by another name, which sanitizers watch too. */
    void *start = mmap64(at, len, access, flags, fd, offset);
#else
    void *start = (void *)syscall(SYS_mmap, at, len, (long)access, (long)flags, (long)fd, offset);
#endif
    if (start != MAP_FAILED && flags & MAP_ANONYMOUS) madvise(start, len, MADV_NOHUGEPAGE);
    return start;
}
#endif

/*
 * Around a fork jemalloc locks all of its mutexes, and in the child it initializes them afresh.
 * ThreadSanitizer gives up at 64 held locks, and takes the child's for locked still. In glibc C11's
 * calls are the same code on the same bytes, by names that the sanitizer does not watch.
 * These are weak, so that a test can watch them itself.
 */
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 228
#include <pthread.h>
#include <threads.h>

#define UNWATCHED WITHIN_THIS_LIBRARY __attribute__((weak)) int

static int as_error(int result) { return result == thrd_success ? 0 : result == thrd_busy ? EBUSY : EINVAL; }

UNWATCHED pthread_mutex_lock(pthread_mutex_t *mutex) { return as_error(mtx_lock((mtx_t *)mutex)); }
UNWATCHED pthread_mutex_trylock(pthread_mutex_t *mutex) { return as_error(mtx_trylock((mtx_t *)mutex)); }
UNWATCHED pthread_mutex_unlock(pthread_mutex_t *mutex) { return as_error(mtx_unlock((mtx_t *)mutex)); }
#endif
