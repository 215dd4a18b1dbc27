//! The directives of Redis and Valkey servers that the cache has no counterpart for.
//!
//! People start from their server's file, and "unknown setting" would send them looking for a typo.

/// What an error says after the directive's name.
pub(super) const EXPLANATION: &str = "is a Redis server's directive, which an embedded cache does not take";

/// A name that ends in `*` stands for all that start so.
const DIRECTIVES: &str = "\
    acl* active-defrag-* activedefrag activerehashing always-show-logo aof-* appenddirname availability-zone \
    bgsave-cpulist bind bind-source-addr bio-cpulist busy-reply-threshold client-* cluster-* commandlog-* crash-* \
    daemonize databases debug-context disable-thp dual-channel-* dynamic-hz enable-* events-per-io-thread \
    extended-redis-compatibility hash-max-* hide-user-data-from-log hll-* ignore-warnings import-mode include \
    io-threads* jemalloc-bg-thread latency-* lazyfree-* list-* loadmodule locale-collate log-* logfile loglevel \
    lua-* masterauth masteruser max-new-* maxclients maxmemory-clients maxmemory-eviction-tenacity min-replicas-* \
    min-slaves-* mptcp no-appendfsync-on-rewrite notify-keyspace-events oom-score-adj* pidfile port prefetch-* \
    primaryauth primaryuser proc-title-template propagation-error-behavior protected-mode proto-max-bulk-len \
    rdb-* rdbchecksum rdbcompression rdma-* rename-command repl-backlog-ttl repl-disable-* repl-diskless-* \
    repl-mptcp repl-ping-* repl-timeout replica-* replicaof requirepass sanitize-dump-payload server-cpulist \
    set-max-* set-proc-title shutdown-* slave-* slaveof slowlog-* socket-mark-id stop-writes-on-bgsave-error \
    stream-* supervised syslog-* tcp-* timeout tls-auth-clients* tls-ca-cert-dir tls-ciphers* tls-client-* \
    tls-cluster tls-dh-params-file tls-key-file-pass tls-port tls-prefer-server-ciphers tls-protocols \
    tls-replication tls-session-* tracking-table-max-keys unixsocket* user zset-max-*";

pub(super) fn has_directive(name: &str) -> bool {
    DIRECTIVES.split(' ').any(|directive| match directive.strip_suffix('*') {
        Some(start) => name.get(..start.len()).is_some_and(|name| name.eq_ignore_ascii_case(start)),
        None => name.eq_ignore_ascii_case(directive),
    })
}
