//! The output of `redis-cli MONITOR`.

use crate::{assert_refused, misses, report};

/// MONITOR's lines for commands that come a second apart, from 1800000000.
pub fn capture(commands: &str) -> String {
    let lines = (1_800_000_000..).zip(commands.split("; ")).map(|(second, command)| {
        format!("{second}.000000 [0 127.0.0.1:50412] \"{}\"\n", command.replace(' ', "\" \""))
    });
    format!("OK\n{}", lines.collect::<String>())
}

#[test]
fn commands_do_what_they_do_in_redis() {
    let cases = [
        ("SET a 1; get a; GET b", 1),
        ("MSET a 1 b 2; MGET a b c", 1),
        ("MSET a 1 b 2; DEL a b; MGET a b", 2),
        ("SET a 1; GETDEL a; GET a", 1),
        ("SET a 1; FLUSHALL; GET a", 1),
        ("SET a 1 EX 2; GET a; GET a; GET a", 1),
        ("SET a 1 px 1500; GET a; GET a", 1),
        ("SET a 1 EXAT 1800000001; GET a; GET a", 1),
        ("SET a 1; SET a 2 PXAT 5; GET a", 1),
        ("SETEX a 1 v; PSETEX b 5000 v; MGET a b", 1),
        ("SET a 1 EX 1; SET a 2; GET a", 0),
        ("SET a 1 EX 2; SET a 2 KEEPTTL; INCR a; GET a", 1),
        ("SET a 1 XX; GET a", 1),
        ("SET a 1; SET a 2 NX PX 1; GET a", 0),
        ("SET a 1 EX 1; PERSIST a; GET a", 0),
        ("SET a 1; PEXPIRE a 10; GET a", 1),
        ("SET a 1; EXPIRE a -1; GET a", 1),
        ("SET a 1 EX 9; PEXPIRE a 10 GT; PEXPIRE a 10 NX; GET a", 0),
        ("SET a 1; PEXPIRE a 10 LT; GET a", 1),
        ("SET a 1; GETEX a PX 10; GET a", 1),
        ("SET a 1 EX 0; SET a; GET a", 1),
    ];
    for (commands, expected) in cases {
        assert_eq!(misses("--no-fill", capture(commands)), expected, "{commands}");
    }
}

#[test]
fn a_read_asks_for_the_bytes_last_written() {
    let report = report("", capture(r#"SET a caf\xc3\xa9\r\n\"\\; APPEND a xyz; GET a"#));
    assert_eq!(report["trace"]["read_bytes"], 12);
}

#[test]
fn databases_are_apart_and_every_kind_of_client_is_read() {
    let trace = "\
1800000000.1 [0 [::1]:50412] \"SET\" \"a b\" \"1\"
1800000000.2 [0 lua] \"GET\" \"a b\"
1800000000.3 [1 unix:/run/my redis.sock] \"GET\" \"a b\"
1800000000.4 [1 lua] \"FLUSHDB\"
1800000000.5 [0 lua] \"GET\" \"a\\x20b\"
";
    assert_eq!(misses("", trace), 1);
    assert_eq!(misses("", format!("\u{feff}Monday's capture\n\nOK\n{trace}").replace('\n', "\r\n")), 1);
}

#[test]
fn other_commands_are_counted() {
    let report = report("", capture("HGET h f; PING; hget h g; GET a"));
    assert_eq!(report["trace"]["notes"][0], "commands not replayed: 3 (HGET 2, PING 1)");
}

#[test]
fn a_broken_line_is_an_error_with_its_number() {
    let trace = capture("GET a; GET b");
    assert_refused("", &trace[..trace.len() - 2], &["line 3: ", "cut short"]);
    assert_refused("", format!("{trace}oops\n"), &["line 4: ", "MONITOR"]);
}
