/* A pre-forking web server whose workers share one rate limit, through Valkey or Redis.
 *
 *     prefork_limiter redis://127.0.0.1:6379 [port]
 *
 * Each client address gets 100 requests a minute, whichever workers take them, or as many as the
 * key "rate-limit" says. SIGINT or SIGTERM stops it. It needs `make FEATURES=near`.
 */
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kvcache.h>

enum { WORKERS = 4, DEFAULT_LIMIT = 100, WINDOW_MS = 60 * 1000 };

/* Read for every request, but from a local copy until the key changes, even while there is no such key. */
static kvcache_status_t read_limit(kvcache_near_t *near, int64_t *limit) {
    char text[24] = "", *end;
    kvcache_status_t status = kvcache_near_get(near, "rate-limit", strlen("rate-limit"), text, sizeof text - 1, NULL);
    *limit = strtoll(text, &end, 10);
    if (end == text || *end != '\0') *limit = DEFAULT_LIMIT;
    return status;
}

/* The server counts, so no two workers see the same number. The first request starts the window. */
static const char *decide(kvcache_near_t *near, struct in_addr client) {
    char address[INET_ADDRSTRLEN], key[32];
    int64_t limit, requests;
    snprintf(key, sizeof key, "requests:%s", inet_ntop(AF_INET, &client, address, sizeof address));
    if (read_limit(near, &limit) < 0 || kvcache_near_incrby_ex(near, key, strlen(key), 1, WINDOW_MS, &requests) < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        return "503 Service Unavailable";
    }
    return requests <= limit ? "200 OK" : "429 Too Many Requests";
}

/* Reads up to the blank line that ends a request's headers. */
static int read_request(int connection) {
    const struct timeval patience = {.tv_sec = 5};
    char request[8192] = "";
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    for (size_t len = 0; !strstr(request, "\r\n\r\n") && !strstr(request, "\n\n");) {
        ssize_t arrived = read(connection, request + len, sizeof request - 1 - len);
        if (arrived <= 0) return 0;
        len += (size_t)arrived;
    }
    return 1;
}

static int work(int listener, const char *url) {
    /* After the fork, because a near cache's thread and connections do not survive one. */
    kvcache_near_t *near;
    if (kvcache_near_open(url, "maxmemory 16mb", &near) < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        return 1;
    }
    for (;;) {
        struct sockaddr_in client;
        int connection = accept(listener, (struct sockaddr *)&client, &(socklen_t){sizeof client});
        if (connection < 0) continue;
        if (read_request(connection)) {
            dprintf(connection, "HTTP/1.0 %s\r\n\r\nworker %ld\n", decide(near, client.sin_addr), (long)getpid());
        }
        close(connection);
    }
}

static int listen_on(uint16_t port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, 128) < 0 ||
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0) {
        perror("cannot listen");
        exit(1);
    }
    printf("http://127.0.0.1:%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return listener;
}

int main(int argc, char **argv) {
    char *end = NULL;
    unsigned long port = argc == 3 ? strtoul(argv[2], &end, 10) : 0;
    if (argc < 2 || argc > 3 || port > UINT16_MAX || (end && *end != '\0')) {
        fprintf(stderr, "usage: %s redis://host:port [port to listen on]\n", argv[0]);
        return 2;
    }
    int listener = listen_on((uint16_t)port), started = 0, received = 0;

    sigset_t endings, usual;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGCHLD);
    sigprocmask(SIG_BLOCK, &endings, &usual);
    signal(SIGPIPE, SIG_IGN);

    pid_t workers[WORKERS];
    for (; started < WORKERS && (workers[started] = fork()) >= 0; started++) {
        if (workers[started] == 0) {
            sigprocmask(SIG_SETMASK, &usual, NULL);
            return work(listener, argv[1]);
        }
    }
    /* Runs until it is told to stop, or a worker fails. */
    if (started < WORKERS) perror("cannot fork");
    else sigwait(&endings, &received);
    for (int worker = 0; worker < started; worker++) {
        kill(workers[worker], SIGTERM);
        waitpid(workers[worker], NULL, 0);
    }
    return received == SIGINT || received == SIGTERM ? 0 : 1;
}
