//! Passwords, ACL users and TLS.

use std::process::Command;
use std::time::SystemTime;

use kvcache::{Error, ExpireIf, NearCache, Outcome, RemoteFault};
use tempfile::TempDir;

use crate::support::*;

/// What the manual says that a user needs.
const COMMANDS: &str =
    "+get +pttl +set +del +touch +client|tracking +info +incrby +multi +exec +pexpire +pexpireat +persist +eval";
const CLUSTER_COMMANDS: &str = "+cluster|slots +cluster|info +asking";

fn works(near: &NearCache, key: &str) {
    near.set(key, "value", None).unwrap();
    assert!(has(near, key, "value") && stat(near, "keys") == 1);
    assert_eq!(near.delete(key), Ok(true));
    assert_eq!(near.incr_by_expiring(key, 1, HOUR), Ok(1));
    let changes = [
        near.persist(key),
        near.expire(key, HOUR, ExpireIf::NX),
        near.expire(key, SystemTime::now() + HOUR, ExpireIf::ALWAYS),
    ];
    assert!(changes.iter().all(|change| *change == Ok(Outcome::Changed)) && near.get_del(key).unwrap().is_some());
}

#[test]
fn a_password_is_sent_and_never_shown() {
    let server = Server::with("requirepass 'a secret/@#'");
    let near = open(&server.url().replace("//", "//:a%20secret%2F%40%23@"));
    works(&near, "key");
    assert!(!format!("{near:?} {}", near.info().unwrap()).contains("secret"));
    for (login, words) in [("", "needs a password"), (":secret@", "WRONGPASS"), ("nobody:secret@", "WRONGPASS")] {
        let url = server.url().replace("//", &format!("//{login}"));
        assert!(
            !fails(NearCache::open(&url, PATIENT), RemoteFault::AccessDenied, words).to_string().contains("secret")
        );
    }
}

#[test]
fn an_acl_user_needs_few_commands_and_is_told_which_it_lacks() {
    let server = Server::start();
    let url = server.url().replace("//", "//app:secret@");
    server.run(&format!("ACL SETUSER app on >secret ~app:* {COMMANDS}"));
    let near = open(&url);
    works(&near, "app:key");
    fails(text(&near, "other"), RemoteFault::AccessDenied, "NOPERM");
    server.run("ACL SETUSER app -pttl -client|tracking");
    fails(text(&near, "app:key"), RemoteFault::AccessDenied, "pttl");
    fails(NearCache::open(&url, PATIENT), RemoteFault::AccessDenied, "client|tracking");
}

#[test]
fn a_user_who_could_not_notice_a_swap_keeps_copies_for_a_limited_time() {
    let server = Server::start();
    let url = server.url().replace("//", "//app:secret@");
    server.run("SET key value");
    for (rights, expiring) in [(COMMANDS, 0), ("-info", 1)] {
        server.run(&format!("ACL SETUSER app on >secret ~* {rights}"));
        let near = open(&url);
        assert!(has(&near, "key", "value"));
        assert_eq!((stat(&near, "keys"), stat(&near, "expires")), (1, expiring));
    }
}

/// Two authorities, `ca` and `stranger`, and `peer`: a certificate for 127.0.0.1 that `ca` has signed.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let signed = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        for (name, options) in [("ca", ""), ("stranger", ""), ("peer", signed)] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name} \
                 -keyout {name}.key -out {name}.crt {options}"
            );
            let run = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&directory).output();
            assert!(run.as_ref().expect("openssl is on the PATH").status.success(), "{run:?}");
        }
        Self(directory)
    }

    fn trust(&self, name: &str) -> String {
        format!("tls-ca-cert-file {}/{name}\n", self.0.path().display())
    }

    /// The settings have the same names on both sides.
    fn identity(&self) -> String {
        format!(
            "{}tls-cert-file {1}/peer.crt\ntls-key-file {1}/peer.key\n",
            self.trust("ca.crt"),
            self.0.path().display()
        )
    }
}

#[test]
fn tls_verifies_the_server() {
    let certificates = Certificates::new();
    let server = Server::with(&format!("port 0\ntls-port $PORT\ntls-auth-clients no\n{}", certificates.identity()));
    let url = server.url().replace("redis:", "rediss:");
    let open = |url: &str, settings: &str| NearCache::open(url, &format!("{PATIENT}\n{settings}"));
    let trust = certificates.trust("ca.crt");
    works(&open(&url, &trust).unwrap(), "key");

    fails(open(&url, ""), RemoteFault::Tls, "certificate verify failed");
    fails(open(&url, &certificates.trust("stranger.crt")), RemoteFault::Tls, "certificate verify failed");
    fails(open(&url.replace("127.0.0.1", "localhost"), &trust), RemoteFault::Tls, "mismatch");
    fails(open(&server.url(), ""), RemoteFault::Unavailable, "rediss://");
    for file in ["missing.crt", "ca.key"] {
        assert!(
            matches!(open(&url, &certificates.trust(file)), Err(Error::InvalidSetting(text)) if text.contains(file))
        );
    }
    server.run("CONFIG SET tls-auth-clients yes");
    fails(open(&url, &trust), RemoteFault::Unavailable, "tls-cert-file");
}

#[test]
fn a_cluster_takes_a_client_certificate_and_an_acl_user_on_every_node() {
    let certificates = Certificates::new();
    let user = format!("user app on >secret ~* {COMMANDS} {CLUSTER_COMMANDS}");
    let cluster =
        Cluster::start(3, &format!("port 0\ntls-port $PORT\ntls-cluster yes\n{user}\n{}", certificates.identity()));
    let url = cluster.nodes[0].url().replace("redis://", "rediss://app:secret@");
    let near = NearCache::open(&url, &format!("{PATIENT}\n{}", certificates.identity())).unwrap();
    Cluster::TAGS.iter().for_each(|key| works(&near, key));
    assert_eq!(stat(&near, "near_connections"), 3);
}
