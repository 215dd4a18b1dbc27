use super::*;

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
    let manual = include_str!("../../docs/settings.md");
    for Setting { name, default, is_live, help, .. } in SETTINGS {
        let default = if default.is_empty() { r#""""# } else { default };
        let row = format!("| `{name}` | `{default}` | {} | {help} |", if *is_live { "yes" } else { "no" });
        assert!(manual.contains(&row), "docs/settings.md lacks:\n{row}");
    }
}
