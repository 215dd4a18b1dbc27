/* The contract with the host: fork, signals, limits and exit. An alarm turns any hang into a failure. */
#define _XOPEN_SOURCE 700

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

enum { THREADS = 4, FORKS = 30, HANG_SECONDS = 120 };

static kvcache_t *cache;
static int is_over;
static char filler[3000];

/* Every thread's stack has to hold this, the library's threads' too. */
__thread char large_thread_local[3 << 20];

static kvcache_status_t answer(void *context, const void *bytes, size_t len, kvcache_reply_t *reply) {
    (void)context, (void)bytes, (void)len;
    return kvcache_reply_value(reply, filler, 100, 5, 0);
}

static void ignore(void *context, kvcache_t *own, const kvcache_removal_t *gone) {
    (void)context, (void)own, (void)gone;
}

static int run_to_end(pid_t child) {
    int status;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* Takes every kind of lock that the library has, jemalloc's included. */
static void *churn(void *seed) {
    for (uint64_t random = (uintptr_t)seed; !__atomic_load_n(&is_over, __ATOMIC_RELAXED);) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        uint64_t key = random >> 52, choice = random >> 32 & 1023;
        kvcache_t *other;
        if (choice < 600) {
            EXPECT_OK(kvcache_set(cache, &key, sizeof key, filler, choice * 5, 60000));
        } else if (choice < 800) {
            EXPECT_OK(kvcache_get_or_load(cache, &key, sizeof key, KVCACHE_NO_TIMEOUT, answer, NULL, NULL));
        } else if (choice < 1020) {
            EXPECT_OK(kvcache_update(cache, &key, sizeof key, answer, NULL));
        } else if (choice < 1023) {
            EXPECT_OK(kvcache_stat(cache, "used_memory_rss", NULL));
        } else {
            EXPECT_OK(kvcache_open(NULL, &other));
            kvcache_close(other);
        }
    }
    return NULL;
}

static void use_a_new_cache(void) {
    kvcache_t *own;
    EXPECT_OK(kvcache_open("maxmemory 1mb", &own));
    for (int key = 0; key < 500; key++) EXPECT_OK(kvcache_set(own, &key, sizeof key, filler, sizeof filler, 60000));
    EXPECT_OK(kvcache_get_or_load(own, BYTES("k"), KVCACHE_NO_TIMEOUT, answer, NULL, NULL));
    EXPECT_OK(kvcache_stat(own, "used_memory_rss", NULL));
    kvcache_close(own);
}

static void be_the_child(kvcache_value_t *held) {
    char value[sizeof filler];
    alarm(HANG_SECONDS);
    for (uint64_t key = 0; key < 4096; key++) {
        EXPECT(kvcache_get(cache, &key, sizeof key, value, sizeof value, NULL) >= 0);
    }
    EXPECT(kvcache_set(cache, BYTES("k"), BYTES("v"), 1000) == KVCACHE_ERR_FORKED);
    EXPECT(strstr(kvcache_last_error(), "fork"));
    EXPECT(kvcache_del(cache, BYTES("k")) == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_get_owned(cache, BYTES("held"), NULL) == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_get_or_load(cache, BYTES("k"), KVCACHE_NO_TIMEOUT, answer, NULL, NULL) == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_update(cache, BYTES("k"), answer, NULL) == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_flush(cache) == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_tick(cache, 1000, NULL) == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_config_set(cache, "maxmemory", "8mb") == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_info(cache, value, sizeof value, NULL) == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_save(cache, "never-written.rdb") == KVCACHE_ERR_FORKED);
    EXPECT(kvcache_sync_log(cache) == KVCACHE_ERR_FORKED);
    EXPECT(memcmp(kvcache_value_data(held), BYTES("inherited")) == 0);
    kvcache_value_release(held);
    use_a_new_cache();
    kvcache_close(cache);
    exit(0);
}

static void test_fork_under_load(const char *config) {
    pthread_t threads[THREADS];
    kvcache_value_t *held;
    kvcache_options_t options = {.size = sizeof options, .on_removal = ignore};
    EXPECT_OK(kvcache_open_with(config, &options, &cache));
    EXPECT_OK(kvcache_set(cache, BYTES("held"), BYTES("inherited"), KVCACHE_NO_TTL));
    EXPECT_OK(kvcache_get_owned(cache, BYTES("held"), &held));
    is_over = 0;
    for (uintptr_t i = 0; i < THREADS; i++) EXPECT(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
    for (int i = 0; i < FORKS; i++) {
        pid_t child = fork();
        if (child == 0) be_the_child(held);
        EXPECT(run_to_end(child) == 0);
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    kvcache_value_release(held);
    kvcache_close(cache);
}

static void test_fork_with_a_log(void) {
    char directory[] = "/tmp/kvcache-process-XXXXXX", text[128];
    EXPECT(mkdtemp(directory));
    snprintf(text, sizeof text, "maxmemory 8mb; appendonly yes; appendfilename log; dir %s", directory);
    test_fork_under_load(text);
    /* No child has written to the parent's log, or kept its lock. */
    EXPECT_OK(kvcache_open(text, &cache));
    EXPECT_OK(kvcache_exists(cache, BYTES("held")));
    kvcache_close(cache);
    snprintf(text, sizeof text, "rm -r %s", directory);
    EXPECT(system(text) == 0);
}

static kvcache_status_t fork_and_answer(void *child, const void *key, size_t len, kvcache_reply_t *reply) {
    *(pid_t *)child = fork();
    return answer(NULL, key, len, reply);
}

static void test_fork_within_a_loader(void) {
    pid_t child;
    EXPECT_OK(kvcache_open(NULL, &cache));
    EXPECT_OK(kvcache_get_or_load(cache, BYTES("k"), KVCACHE_NO_TIMEOUT, fork_and_answer, &child, NULL));
    kvcache_close(cache);
    if (child == 0) exit(0);
    EXPECT(run_to_end(child) == 0);
}

#ifdef __GLIBC__
void *__libc_malloc(size_t size);

static __thread int forks_in_malloc;
static int children_of_malloc;

/* Takes the place of glibc's, for the library too, so that a test can fork in the middle of a call. */
void *malloc(size_t size) {
    if (forks_in_malloc) {
        forks_in_malloc = 0;
        pid_t child = fork();
        if (child == 0) {
            alarm(HANG_SECONDS);
            use_a_new_cache();
            _exit(0);
        }
        EXPECT(run_to_end(child) == 0);
        children_of_malloc++;
        forks_in_malloc = 1;
    }
    return __libc_malloc(size);
}

static void test_fork_within_the_first_open(void) {
    forks_in_malloc = 1;
    EXPECT_OK(kvcache_open(NULL, &cache));
    forks_in_malloc = 0;
    EXPECT(children_of_malloc > 0);
    kvcache_close(cache);
}
#endif

static void test_signals_stay_with_the_host(void) {
    sigset_t only, mask;
    struct sigaction action;
    int received;
    EXPECT_OK(kvcache_open(NULL, &cache));
    for (int number = 1; number < 32; number++) {
        EXPECT(sigaction(number, NULL, &action) == 0 && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
    }
    /* Blocked only now. If the cache's thread could take the signal, it would end the process. */
    sigemptyset(&only);
    sigaddset(&only, SIGUSR1);
    EXPECT(pthread_sigmask(SIG_BLOCK, &only, &mask) == 0 && !sigismember(&mask, SIGUSR1));
    EXPECT(kill(getpid(), SIGUSR1) == 0 && sigwait(&only, &received) == 0);
    kvcache_close(cache);
}

static void handle_crash(int number) { _exit(number); }

static void crash(void *number, kvcache_t *own, const kvcache_removal_t *gone) {
    static const char read_only = 1;
    char *volatile address = (char *)&read_only;
    (void)own, (void)gone;
    if (*(int *)number == SIGSEGV) *address = 2;
    raise(*(int *)number);
    _exit(0);
}

static void test_a_fault_in_a_listener_reaches_the_hosts_handler(void) {
    int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        pid_t child = fork();
        if (child == 0) {
            kvcache_options_t options = {.size = sizeof options, .context = &faults[i], .on_removal = crash};
            alarm(HANG_SECONDS);
            signal(faults[i], handle_crash);
            EXPECT_OK(kvcache_open_with(NULL, &options, &cache));
            /* The maintenance thread finds it expired. */
            EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("v"), 1));
            for (;;) pause();
        }
        EXPECT(run_to_end(child) == faults[i]);
    }
}

static void test_a_limit_that_cannot_be_read_is_not_taken_for_none(void) {
    struct rlimit files;
    EXPECT_OK(kvcache_open("maxmemory 50%", &cache));
    EXPECT(getrlimit(RLIMIT_NOFILE, &files) == 0 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, files.rlim_max}) == 0);
    EXPECT(kvcache_config_set(cache, "maxmemory", "70%") == KVCACHE_ERR_IO && strstr(kvcache_last_error(), "cgroup"));
    EXPECT(setrlimit(RLIMIT_NOFILE, &files) == 0);
    kvcache_close(cache);
}

static void use_at_exit(void) { EXPECT_OK(kvcache_set(cache, BYTES("k"), BYTES("v"), 1000)); }

static void test_exit_without_closing(void) {
    pid_t child = fork();
    if (child == 0) {
        pthread_t thread;
        uint64_t evicted = 0;
        alarm(HANG_SECONDS);
        is_over = 0;
        EXPECT(atexit(use_at_exit) == 0);
        EXPECT_OK(kvcache_open("maxmemory 2mb", &cache));
        EXPECT(pthread_create(&thread, NULL, churn, NULL) == 0);
        while (evicted == 0) EXPECT_OK(kvcache_stat(cache, "evicted_keys", &evicted));
        exit(42);
    }
    EXPECT(run_to_end(child) == 42);
}

static void use_at_thread_exit(void *unused) {
    (void)unused;
    EXPECT_OK(kvcache_get_or_load(cache, BYTES("late"), KVCACHE_NO_TIMEOUT, answer, NULL, NULL));
    EXPECT_OK(kvcache_set(cache, BYTES("done"), BYTES("yes"), KVCACHE_NO_TTL));
}

static void *leave_a_destructor(void *key) {
    EXPECT(kvcache_exists(cache, BYTES("done")) == KVCACHE_NOT_FOUND);
    EXPECT(pthread_setspecific(*(pthread_key_t *)key, key) == 0);
    return NULL;
}

static void test_calls_from_a_thread_destructor(void) {
    pthread_key_t key;
    pthread_t thread;
    EXPECT_OK(kvcache_open(NULL, &cache));
    EXPECT(pthread_key_create(&key, use_at_thread_exit) == 0);
    EXPECT(pthread_create(&thread, NULL, leave_a_destructor, &key) == 0 && pthread_join(thread, NULL) == 0);
    EXPECT_OK(kvcache_exists(cache, BYTES("done")));
    kvcache_close(cache);
}

int main(void) {
    alarm(HANG_SECONDS);
#ifdef __GLIBC__
    test_fork_within_the_first_open();
#endif
    test_fork_under_load("maxmemory 4mb");
    test_fork_with_a_log();
    test_fork_within_a_loader();
    test_signals_stay_with_the_host();
    test_a_fault_in_a_listener_reaches_the_hosts_handler();
    test_a_limit_that_cannot_be_read_is_not_taken_for_none();
    test_exit_without_closing();
    test_calls_from_a_thread_destructor();
    return 0;
}
