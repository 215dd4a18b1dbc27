/* A single-threaded caching proxy. The cache has no thread, and no call waits for the origin: the first
 * request for a page starts a fetch, later ones join it, and an expired page is served while it is refreshed. */
#define _POSIX_C_SOURCE 200809L

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <kvcache.h>

enum { TURN_MS = 10, TURNS_PER_FETCH = 3, TICK_BUDGET_US = 500, TTL_MS = 50, STALE_MS = 60000 };

typedef struct {
    int arrives; /* in this turn of the loop */
    const char *path;
    kvcache_pending_t *fetch; /* set while this request's fetch is under way */
    int fetch_ends, is_answered;
} request_t;

static kvcache_t *cache;
static int turn, version;

static kvcache_status_t check(kvcache_status_t status) {
    if (status < 0) {
        fprintf(stderr, "kvcache: %s\n", kvcache_last_error());
        exit(1);
    }
    return status;
}

static void serve(request_t *request);

/* Also the callback of a request that has joined another's fetch. */
static void respond(void *context, kvcache_status_t status, const void *page, size_t len) {
    request_t *request = context;
    if (status == KVCACHE_ABANDONED) {
        serve(request);
    } else if (!request->is_answered) {
        int code = status == KVCACHE_OK ? 200 : status == KVCACHE_NOT_FOUND ? 404 : 502;
        printf("turn %2d: %s %d %.*s\n", turn, request->path, code, (int)len, page ? (const char *)page : "");
        request->is_answered = 1;
    }
}

static void respond_and_release(request_t *request, kvcache_status_t status, kvcache_value_t *page) {
    respond(request, status, kvcache_value_data(page), kvcache_value_len(page));
    kvcache_value_release(page);
}

static void serve(request_t *request) {
    kvcache_value_t *page;
    const char *key = request->path;
    kvcache_status_t status =
        check(kvcache_begin_load(cache, key, strlen(key), respond, request, &page, &request->fetch));
    if (request->fetch) request->fetch_ends = turn + TURNS_PER_FETCH; /* send to the origin here */
    if (status == KVCACHE_OK || status == KVCACHE_NOT_FOUND) respond_and_release(request, status, page);
}

static void on_origin_reply(request_t *request) {
    kvcache_reply_t *reply = kvcache_pending_reply(request->fetch);
    kvcache_status_t status;
    kvcache_value_t *page;
    if (strcmp(request->path, "/home") == 0) {
        char body[32];
        int len = snprintf(body, sizeof body, "version %d", ++version);
        kvcache_reply_stale(reply, STALE_MS, STALE_MS);
        status = kvcache_reply_value(reply, body, (size_t)len, TTL_MS, 0);
    } else {
        status = kvcache_reply_not_found(reply, 5000, 0);
    }
    status = kvcache_complete_load(request->fetch, status, &page);
    request->fetch = NULL;
    respond_and_release(request, status, page);
}

int main(void) {
    request_t requests[] = {
        {.arrives = 0, .path = "/home"},  {.arrives = 1, .path = "/home"},  {.arrives = 1, .path = "/gone"},
        {.arrives = 6, .path = "/gone"},  {.arrives = 12, .path = "/home"}, {.arrives = 16, .path = "/home"},
    };
    const request_t *end = requests + sizeof requests / sizeof *requests;
    check(kvcache_open("maxmemory 16mb; maintenance manual", &cache));

    for (int is_busy = 1; is_busy; turn++) {
        is_busy = 0;
        for (request_t *request = requests; request < end; request++) {
            if (request->arrives == turn) serve(request);
            if (request->fetch && request->fetch_ends <= turn) on_origin_reply(request);
            is_busy |= request->fetch || !request->is_answered;
        }
        uint64_t next_ms;
        check(kvcache_tick(cache, TICK_BUDGET_US, &next_ms));
        poll(NULL, 0, next_ms < TURN_MS ? (int)next_ms : TURN_MS); /* your sockets go here */
    }

    kvcache_close(cache);
    return 0;
}
