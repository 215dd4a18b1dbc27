use super::*;
use crate::Error;

fn parse(text: &str) -> Result<Config> {
    let mut config = Config::new()?;
    config.apply(text).map(|()| config)
}

fn complaint(text: &str) -> String {
    parse(text).err().expect("refused").to_string()
}

#[test]
fn text_as_people_type_it_means_the_same() {
    for text in [
        "maxmemory 256mb\nmaxmemory-policy volatile-ttl\nname a",
        "\u{feff}# limits\r\n\r\n  MaxMemory\t256 MiB  # a quarter\r\nMAXMEMORY-POLICY Volatile-TTL;;name 'a'\r\n",
        "# limits\rmaxmemory 256Mi\r# eviction\rmaxmemory-policy volatile-ttl\rname a\r",
        "# limits\u{2028}maxmemory 268,435,456 # bytes\u{85}maxmemory-policy volatile-ttl\n\u{feff}name a",
        "maxmemory 1gb; maxmemory \"0.25gb\" ; maxmemory-policy 'volatile-ttl';name \"a\" # done; hz x",
    ] {
        let config = parse(text).unwrap();
        assert_eq!((config.maxmemory, config.policy, &*config.name), (256 << 20, Policy::VolatileTtl, "a"), "{text}");
    }
    assert_eq!(&*parse(r#"name "a; #\"b\"""#).unwrap().name, r#"a; #"b""#);
    assert_eq!(&*parse("name a#b").unwrap().name, "a#b");
}

#[test]
fn a_refusal_names_the_line_and_what_is_allowed() {
    assert!(
        complaint("hz 10\n\nmaxmemroy 1gb").starts_with("line 3: unknown setting \"maxmemroy\"; the settings are max")
    );
    assert!(complaint("maxmemory-policy lru").contains("one of allkeys-adaptive, allkeys-lru"));
    assert!(complaint("maxmemory-samples 65").contains("from 1 to 64"));
    assert!(complaint("maxmemory 100kb").contains("at least"));
    assert!(complaint("maxmemory=1gb").contains("write `name value`"));
    assert!(complaint("name \"open").contains("not closed"));
}

#[test]
fn every_kind_of_line_end_counts_as_one() {
    assert!(complaint("hz 1\rhz 2\r\nhz 3\n\r\rhz x").starts_with("line 6: hz cannot"));
}

#[test]
fn one_error_reports_every_mistake() {
    let text =
        "hz x; name\nbind 127.0.0.1 -::1\nmaxmemroy 1gb\nhz 5\nname \"a b; hz y\nlogfile \"\" 1\nDaemonize\nhzz 1";
    let report = complaint(text);
    let starts = [
        "line 1: hz cannot be \"x\"",
        "line 1: \"name\" has no value",
        "line 3: unknown setting \"maxmemroy\"",
        "line 5: \"name\" has a value whose quote is not closed",
        "line 8: unknown setting \"hzz\"",
        "line 2: \"bind\" is a Redis server's directive",
        "the settings are maxmemory",
    ];
    assert_eq!(report.lines().count(), starts.len(), "{report}");
    assert!(report.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{report}");
    assert!(report.contains("likewise logfile (line 6), Daemonize (line 7)\n"), "{report}");
    assert!(matches!(parse(text), Err(Error::InvalidSetting(_))));
    assert!(matches!(parse("port 6379\nhz x"), Err(Error::UnknownSetting(_))));
}

#[test]
fn only_a_servers_directives_are_called_so() {
    let is_called_so = |name| Setting::named(name).err().expect("refused").to_string().contains("server's directive");
    assert!(["bind", "REQUIREPASS", "lazyfree-lazy-expire", "cluster-enabled"].into_iter().all(is_called_so));
    assert!(!["maxmemory-polcy", "repl-backlog", "tls-ca-file", "é", ""].into_iter().any(is_called_so));
    assert!(!SETTINGS.iter().any(|setting| server::has_directive(setting.name)));
}

#[test]
fn counts_take_units_and_separators() {
    let maxkeys = |text| parse(&format!("maxkeys {text}")).ok().map(|config| config.maxkeys);
    for text in ["50000", "+50000", "50k", "50 K", "0.05M", "50,000", "50_000"] {
        assert_eq!(maxkeys(text), Some(50_000), "{text}");
    }
    assert_eq!(maxkeys("1Mi"), Some(1 << 20));
    for text in ["k", "50kb", "1.5", "0.0001k", "50%", "-1", "2t", "5,0000", "1,5k", "1,500k", "0,500", ",500", "500,"]
    {
        assert_eq!(maxkeys(text), None, "{text}");
    }
    assert_eq!(parse("active-expire-keys 10,000").unwrap().active_expire_keys, 10_000);
}

#[test]
fn a_backlog_below_its_range_is_refused() {
    assert!(complaint("repl-backlog-size 16kb").contains("at least 64kb"));
    assert!(parse("repl-backlog-size 64kb; repl-backlog-size 0").is_ok());
}

#[test]
fn no_bad_size_becomes_unlimited() {
    for text in ["mb", "", ".", "17179869184gb", "-1", "1.2.3mb", "1e9", "1,5gb", "0.5", "1xb", "1ké", "0%", "100.1%"]
    {
        assert!(parse_size(text).is_err(), "{text}");
    }
    assert_eq!(parse_size("0.0000001kb"), Ok(1));
    assert_eq!(parse_size("3G"), Ok(3_000_000_000));
    assert_eq!(parse_size("50%").unwrap(), parse_size("100 %").unwrap().div_ceil(2));
}

#[test]
fn the_manual_lists_every_setting_as_the_table_has_it() {
    let manual = include_str!("../../../docs/settings.md");
    for Setting { name, default, is_live, help, .. } in SETTINGS {
        let default = if default.is_empty() { r#""""# } else { default };
        let row = format!("| `{name}` | `{default}` | {} | {help} |", if *is_live { "yes" } else { "no" });
        assert!(manual.contains(&row), "docs/settings.md lacks:\n{row}");
    }
}
