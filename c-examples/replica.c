/* Two processes: a primary feeds a replica over a socket, and goes away; the replica takes over. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <kvcache.h>

enum { KEYS = 10000, HOUR_MS = 3600 * 1000 };

/* Each process has its own cache, and its own end of the socket. */
static kvcache_t *cache;
static int connection;

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s failed: %s\n", what, kvcache_last_error());
        exit(1);
    }
}

static int64_t send_bytes(void *socket, const void *bytes, size_t len) {
    return send(*(int *)socket, bytes, len, MSG_NOSIGNAL); /* a lost replica must not raise SIGPIPE */
}

static int64_t receive_bytes(void *socket, void *buf, size_t len) {
    return recv(*(int *)socket, buf, len, 0);
}

/* Runs until the socket fails. A service has one such thread for each replica that connects. */
static void *feed(void *unused) {
    kvcache_feed(cache, send_bytes, &connection);
    return unused;
}

/* Runs until the feed ends. A service would connect again, unless the status is KVCACHE_OK. */
static void *follow(void *unused) {
    require(kvcache_follow(cache, receive_bytes, &connection) == KVCACHE_ERR_FEED_ENDED, "following");
    printf("replica: %s\n", kvcache_last_error());
    return unused;
}

static void write_keys(int first, int end) {
    for (int key = first; key < end; key++) {
        require(kvcache_set(cache, &key, sizeof key, "value", 5, HOUR_MS) == KVCACHE_OK, "a write");
    }
}

static uint64_t stat_of(const char *name) {
    uint64_t value = 0;
    require(kvcache_stat(cache, name, &value) == KVCACHE_OK, name);
    return value;
}

static void wait_for_keys(uint64_t keys) {
    const struct timespec pause = {0, 1000000};
    for (int waits = 0; !stat_of("master_link_up") || stat_of("keys") < keys; waits++) {
        require(waits < 60000, "catching up");
        nanosleep(&pause, NULL);
    }
    printf("replica: has %llu keys\n", (unsigned long long)stat_of("keys"));
    require(send(connection, "!", 1, MSG_NOSIGNAL) == 1, "telling the primary"); /* only to pace the example */
}

static void run_primary(void) {
    pthread_t thread;
    char go_on;
    require(kvcache_open("maxmemory 64mb", &cache) == KVCACHE_OK, "opening the primary");
    write_keys(0, KEYS); /* these travel in the snapshot */
    require(pthread_create(&thread, NULL, feed, NULL) == 0, "starting a thread");
    require(recv(connection, &go_on, 1, 0) == 1, "hearing from the replica");
    write_keys(KEYS, 2 * KEYS); /* these as they happen */
    require(recv(connection, &go_on, 1, 0) == 1, "hearing from the replica");

    shutdown(connection, SHUT_RDWR); /* the feed has to end before the cache closes */
    pthread_join(thread, NULL);
    kvcache_close(cache);
}

static void run_replica(void) {
    pthread_t thread;
    require(kvcache_open("maxmemory 64mb; replica yes", &cache) == KVCACHE_OK, "opening the replica");
    require(pthread_create(&thread, NULL, follow, NULL) == 0, "starting a thread");
    wait_for_keys(KEYS);
    require(kvcache_flush(cache) == KVCACHE_ERR_READ_ONLY, "refusing a write");
    printf("replica: refused a write, because %s\n", kvcache_last_error());
    wait_for_keys(2 * KEYS);
    pthread_join(thread, NULL);

    require(kvcache_promote(cache) == KVCACHE_OK, "the promotion");
    write_keys(2 * KEYS, 3 * KEYS);
    require(stat_of("keys") == 3 * KEYS, "keeping the primary's keys");
    printf("replica: promoted, and has %llu keys\n", (unsigned long long)stat_of("keys"));
    kvcache_close(cache);
}

int main(void) {
    int sockets[2], status;
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "socketpair");
    pid_t child = fork(); /* before either opens its cache */
    require(child >= 0, "fork");
    connection = sockets[child == 0];
    close(sockets[child != 0]);
    if (child == 0) {
        run_replica();
        return 0;
    }
    run_primary();
    return waitpid(child, &status, 0) == child && status == 0 ? 0 : 1;
}
