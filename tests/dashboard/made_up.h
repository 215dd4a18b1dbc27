/*
 * A made-up clock and cgroup for host.c. A program's own functions come before libc's, so the library calls these.
 */
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_WAIT_MS = 5 };

/* How far the clocks are ahead, and how many more of the dashboard's waits for its next sample are to be skipped. */
static int64_t ahead_ms, waits_to_skip;

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (syscall(SYS_clock_gettime, clock, time)) return -1;
    int64_t ms = __atomic_load_n(&ahead_ms, __ATOMIC_SEQ_CST), nanos = time->tv_nsec + ms % 1000 * 1000000;
    time->tv_sec += ms / 1000 + nanos / 1000000000;
    time->tv_nsec = nanos % 1000000000;
    return 0;
}

/* Only the dashboard's thread calls this. It never waits long, so that it soon learns of waits to skip. */
int epoll_wait(int poll, struct epoll_event *events, int most, int timeout_ms) {
    static int has_skipped;
    /* Now that the thread is back, it has taken its sample. */
    int64_t left = __atomic_sub_fetch(&waits_to_skip, has_skipped, __ATOMIC_SEQ_CST);
    has_skipped = left > 0;
    if (!has_skipped) return epoll_pwait(poll, events, most, timeout_ms < LONGEST_WAIT_MS ? timeout_ms : LONGEST_WAIT_MS, NULL);
    __atomic_add_fetch(&ahead_ms, timeout_ms, __ATOMIC_SEQ_CST);
    return 0;
}

/* Lets the dashboard take so many samples, a second apart by the clocks, as fast as it can. */
static void pass(unsigned seconds) {
    __atomic_store_n(&waits_to_skip, seconds, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&waits_to_skip, __ATOMIC_SEQ_CST) > 0) usleep(1000);
}

/* With MADE_UP_PROC, the two files that lead to the cgroup's limit come from that directory. */
int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);

    char made_up[1024];
    const char *directory = getenv("MADE_UP_PROC");
    if (directory && (!strcmp(path, "/proc/self/cgroup") || !strcmp(path, "/proc/self/mountinfo"))) {
        snprintf(made_up, sizeof made_up, "%s%s", directory, strrchr(path, '/'));
        path = made_up;
    }
    return openat(AT_FDCWD, path, flags, mode);
}
