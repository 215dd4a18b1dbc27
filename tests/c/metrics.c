/* The calls for a host with an HTTP server of its own, and the dashboard across a fork. */
#define _POSIX_C_SOURCE 200809L

#undef NDEBUG
#include <assert.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kvcache.h>

static char text[2 * 64 * 1024];

static void texts_cover_every_cache(kvcache_t **caches) {
    size_t needed;
    assert(kvcache_metrics(caches, 2, NULL, 0, &needed) == KVCACHE_ERR_BUFFER_TOO_SMALL && needed > 0);
    assert(kvcache_metrics(caches, 2, text, sizeof text, &needed) == KVCACHE_OK && needed == strlen(text) + 1);
    assert(strstr(text, "kvcache_keys{cache=\"a\"} 1\nkvcache_keys{cache=\"b\"} 0\n"));
    assert(kvcache_stats_json(caches, 1, text, sizeof text, NULL) == KVCACHE_OK && strstr(text, "\"keys\":1,"));

    kvcache_t *twice[] = {caches[0], caches[0]}, *missing[] = {NULL};
    assert(kvcache_metrics(twice, 2, text, sizeof text, NULL) == KVCACHE_ERR_INVALID_SETTING);
    assert(kvcache_stats_json(missing, 1, text, sizeof text, NULL) == KVCACHE_ERR_NULL);
}

static void a_response_outlives_its_dashboard(kvcache_t **caches) {
    kvcache_dashboard_t *dashboard;
    kvcache_response_t response;
    assert(kvcache_dashboard_open(NULL, 1, &dashboard) == KVCACHE_ERR_NULL && !dashboard);
    assert(kvcache_dashboard_open(caches, 2, &dashboard) == KVCACHE_OK);
    assert(kvcache_dashboard_respond(dashboard, NULL, &response) == KVCACHE_ERR_NULL && !response.body);
    assert(kvcache_dashboard_respond(dashboard, "/metrics", &response) == KVCACHE_OK);
    kvcache_dashboard_close(dashboard);

    assert(response.status == 200 && strstr(response.content_type, "version=0.0.4"));
    assert(memcmp(response.body, "# HELP", 6) == 0 && response.body[response.body_len - 1] == '\n');
    kvcache_response_free(&response);
    kvcache_response_free(&response);
    assert(!response.body);
}

static void a_forked_child_is_refused_its_parents_port(kvcache_t *served) {
    char address[64];
    assert(kvcache_config_get(served, "dashboard", address, sizeof address, NULL) == KVCACHE_OK);
    snprintf(text, sizeof text, "name child; dashboard %s", address);
    pid_t child = fork();
    if (child == 0) {
        kvcache_t *own;
        alarm(30);
        assert(kvcache_open(text, &own) == KVCACHE_ERR_LISTEN && strstr(kvcache_last_error(), address));
        kvcache_close(served);
        assert(kvcache_open("dashboard 0", &own) == KVCACHE_OK);
        kvcache_close(own);
        _exit(0);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

/* Opens a dashboard on a free port, which `text` then names, and forks a child that lives until the pipe closes. */
static kvcache_t *serve_and_fork(const int alive[2]) {
    char address[64];
    kvcache_t *served;
    assert(kvcache_open("dashboard 0", &served) == KVCACHE_OK);
    assert(kvcache_config_get(served, "dashboard", address, sizeof address, NULL) == KVCACHE_OK);
    snprintf(text, sizeof text, "dashboard %s", address);
    if (fork() == 0) {
        close(alive[1]);
        _exit((int)read(alive[0], address, 1));
    }
    return served;
}

static void a_forked_child_does_not_keep_the_port_of_a_parent_that_closes(void) {
    int alive[2];
    kvcache_t *again;
    assert(pipe(alive) == 0);
    kvcache_close(serve_and_fork(alive));
    assert(kvcache_open(text, &again) == KVCACHE_OK);
    kvcache_close(again);
    assert(close(alive[0]) == 0 && close(alive[1]) == 0 && wait(NULL) > 0);
}

static void a_forked_child_does_not_keep_the_port_of_a_parent_that_dies(void) {
    int alive[2], settings[2], status;
    kvcache_t *again;
    assert(pipe(alive) == 0 && pipe(settings) == 0);
    if (fork() == 0) {
        serve_and_fork(alive);
        _exit(write(settings[1], text, strlen(text) + 1) < 0);
    }
    assert(wait(&status) > 0 && status == 0 && read(settings[0], text, sizeof text) > 0);
    /* The orphan gives up the port as soon as it runs. */
    alarm(60);
    while (kvcache_open(text, &again) == KVCACHE_ERR_LISTEN) sched_yield();
    alarm(0);
    assert(again && close(alive[1]) == 0);
    kvcache_close(again);
}

int main(void) {
    kvcache_t *caches[2];
    assert(kvcache_open("name a; dashboard 0", &caches[0]) == KVCACHE_OK);
    assert(kvcache_open("name b", &caches[1]) == KVCACHE_OK);
    assert(kvcache_set(caches[0], "key", 3, "value", 5, KVCACHE_NO_TTL) == KVCACHE_OK);

    texts_cover_every_cache(caches);
    a_response_outlives_its_dashboard(caches);
    a_forked_child_is_refused_its_parents_port(caches[0]);

    kvcache_close(caches[0]);
    kvcache_close(caches[1]);

    a_forked_child_does_not_keep_the_port_of_a_parent_that_closes();
    a_forked_child_does_not_keep_the_port_of_a_parent_that_dies();
    return 0;
}
