//! Traces as people save them give the clean result, or a message that says what to do.

use crate::{assert_refused, misses, report};

const HEADER: &str = "key,size,op,ttl,time\n";
const ROWS: &str = "\
a,100,set,10,1767225600
b,2000,get,0,1767225601
a,100,get,0,1767225605
b,2000,get,0,1767225606
b,0,del,0,1767225607
b,2000,get,0,1767225608
a,100,get,0,1767225611
";

/// The figures that depend on every column having been understood.
#[track_caller]
fn figures(args: &str, trace: impl AsRef<[u8]>) -> [Option<u64>; 5] {
    let report = report(&format!("--entries 100 --policy allkeys-lru {args}"), trace);
    let trace = &report["trace"];
    [&trace["requests"], &trace["reads"], &trace["read_bytes"], &trace["duration_ms"], &report["results"][1]["misses"]]
        .map(|figure| figure.as_u64())
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

/// Ways to save any trace.
fn saved_forms(clean: &str) -> Vec<Vec<u8>> {
    let texts = [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', "\n\n  \n"),
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        clean.replace(',', " , "),
        clean.replace('\n', ",\n"),
        clean.trim_end().to_owned(),
        format!("\u{feff}{clean}"),
        format!("Cache trace of Monday, from the shop\n{clean}"),
        format!("Cache trace of Monday,,\n,,\n{clean}"),
        format!("Monday trace\n\n{clean}"),
        format!("sep=,\n{clean}"),
        format!("# captured on Monday\n{clean}# end\n"),
        each_line(clean, |line| format!("\"{}\"", line.replace(',', "\",\""))),
    ];
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

#[track_caller]
fn assert_every_form_gives(clean: &str, expected: [Option<u64>; 5]) {
    for form in saved_forms(clean) {
        println!("{}", form.escape_ascii());
        assert_eq!(figures("", &form), expected);
    }
}

const FULL: [Option<u64>; 5] = [Some(7), Some(5), Some(6200), Some(11_000), Some(3)];

#[test]
fn a_table_reads_the_same_however_it_is_saved() {
    assert_every_form_gives(&format!("{HEADER}{ROWS}"), FULL);
    assert_every_form_gives(ROWS, FULL);
    for sized in ["7,10\n3,200\n7,10\n", "id,bytes\n7,10\n3,200\n7,10\n", "a,10\nb,200\na,10\n"] {
        assert_every_form_gives(sized, [Some(3), Some(3), Some(220), None, Some(2)]);
    }
}

#[test]
fn a_list_of_keys_reads_the_same_however_it_is_saved() {
    for keys in ["a\nb\na\nc\n", "key\na\nb\na\nc\n", "1\n2\n1\n3\n", "Object ID\n1\n2\n1\n3\n"] {
        assert_every_form_gives(keys, [Some(4), Some(4), Some(400), None, Some(3)]);
    }
}

#[test]
fn headers_are_understood_in_other_words_and_orders() {
    for header in [
        "Cache Key,Size (bytes),Operation,TTL (s),Timestamp\n",
        "# key,size,op,ttl,time\n",
        "url,valueSize,cmd,ttl,ts\n",
    ] {
        assert_eq!(figures("", format!("{header}{ROWS}")), FULL, "{header}");
    }
    let clean = format!("{HEADER}{ROWS}");
    assert_eq!(figures("", each_line(&clean, |line| line.rsplit(',').collect::<Vec<_>>().join(","))), FULL);
    assert_eq!(figures("", clean.replace(',', "  ")), FULL);
    assert_eq!(figures("", clean.replace(',', "|")), FULL);
    assert_eq!(figures("", clean.replace("set", "SET")), FULL);
}

#[test]
fn what_is_passed_over_is_reported() {
    let report = report("", "Shop trace of Monday\nid,key,host\n1,a,x\n# restart\n2,a,y\n");
    assert_eq!(report["trace"]["layout"], "comma-separated _,key,_");
    let notes = report["trace"]["notes"].to_string();
    assert!(
        ["line 1", "title", "id", "host", "comment lines skipped: 1"].iter().all(|part| notes.contains(part)),
        "{notes}"
    );
}

#[test]
fn times_and_ttls_come_in_many_units() {
    let times = [
        ("time", "", ["1767225600", "1767225601.5"]),
        ("time", "", ["1767225600000", "1767225601500"]),
        ("time", "", ["1767225600000000000", "1767225601500000000"]),
        ("time", "", ["0", "1,5"]),
        ("time", "", ["2026-01-01T00:00:00Z", "2026-01-01T01:00:01.5+01:00"]),
        ("time", "", ["2026-01-01 00:00:00", "2026-01-01 00:00:01.500"]),
        ("time_ms", "", ["0", "1500"]),
        ("time", "--time-unit us", ["0", "1500000"]),
        ("time", "--time-unit days", ["46082.5", "46082.50001736"]),
    ];
    for (name, args, [first, second]) in times {
        assert_eq!(figures(args, format!("key;{name}\na;{first}\na;{second}\n"))[3], Some(1500), "{second}");
    }
    assert_refused("", "key,time\na,46082.5\n", &["line 2", "--time-unit days"]);
    let rows = "a,500,0\na,500,1\n";
    assert_eq!(misses("", format!("key,ttl,time\n{rows}")), 1);
    assert_eq!(misses("", format!("key,ttl_ms,time\n{rows}")), 2);
    assert_eq!(misses("--ttl-unit ms", format!("key,ttl,time\n{rows}")), 2);
}

#[test]
fn dates_are_read_in_every_form_that_has_one_meaning() {
    let forms = [
        "2026/03/04 10:00:03",
        "2026/3/4 10:00:03.000",
        "4 Mar 2026 10:00:03",
        "04 MAR 2026 10:00:03",
        "4 March 2026 10:00:03",
        "4-Mar-2026 10:00:03",
        "04/Mar/2026:11:00:03 +0100",
        "Mar 4, 2026 10:00:03 AM",
        "March 4, 2026, 10:00:03 pm +12:00",
        "Wed, 04 Mar 2026 10:00:03 GMT",
        "04.03.2026 10:00:03",
        "2026.03.04 10:00:03",
        "2026-03-04 10:00:03 UTC",
        "2026-3-4 9:00:03 -01:00",
    ];
    for form in forms {
        let trace = format!("key,time\na,2026-03-04T10:00:00Z\na,\"{form}\"\n");
        assert_eq!(figures("", trace)[3], Some(3000), "{form}");
    }
    for date in ["2026/03/04", "4 Mar 2026"] {
        let rows = format!("{date} 10:00:03,a,10\n{date} 10:01,a,10\n");
        for trace in [format!("time,key,size\n{rows}"), rows] {
            assert_every_form_gives(&trace, [Some(2), Some(2), Some(20), Some(57_000), Some(1)]);
        }
    }
    assert_refused("", "key,time\na,3/4/2026 10:00:03\n", &["day or its month first"]);
    for doubtful in ["03/04/2026 10:00:03", "04/03/26 10:00:03", "2026/02/30 10:00:03", "4 Mar 2026 10:00:03 CET"] {
        assert_refused("", format!("key,time\na,{doubtful}\n"), &["line 2: ", doubtful]);
    }
}

#[test]
fn sizes_may_have_their_digits_in_groups() {
    let cases = [
        ("key,size\na,\"1,131\"\n", 1131),
        ("a,\"1,131\"\nb,20\nc,\"64,000\"\n", 65_151),
        ("key\tsize\na\t1,131\n", 1131),
        ("key,size\na,\"1,131.00\"\n", 1131),
        ("key,size_kb\na,\"1,131\"\n", 1131 * 1024),
        ("key;size\na;1,234,567\n", 1_234_567),
        ("key;size\na;1.234.567\n", 1_234_567),
        ("key;size\na;1.131,0\n", 1131),
        ("key;size\na;1 131\nb;1\u{a0}131\nc;1'131\n", 3 * 1131),
    ];
    for (trace, bytes) in cases {
        assert_eq!(figures("", trace)[2], Some(bytes), "{trace}");
    }
    for size in ["1,13", "11,31,000", "0,131", "1,,131", "1,131.5"] {
        assert_refused("", format!("key,size\na,\"{size}\"\n"), &["line 2: ", "size"]);
    }
    let ttl_like_the_sizes = "key,ttl,size,time\na,\"3,600\",5,0\na,0,\"1,131\",3599\na,0,5,3601\n";
    assert_eq!(misses("", ttl_like_the_sizes), 2);
    assert_refused("", "key\tsize_kb\na\t1,131\n", &["line 2: ", "thousands"]);
}

#[test]
fn keys_keep_every_byte() {
    assert_eq!(misses("", "key,size\n\"a,b\",1\n\"a,c\",1\n\"a,b\",1\n"), 2);
    assert_eq!(misses("", "key,size\n\"say \"\"hi\"\"\",1\nsay \"hi\",1\n"), 1);
    assert_eq!(misses("", "a\n\" a\"\nA\n#a\n/q?x=1,2\n/q?x=1,3\n"), 6);
    assert_eq!(misses("", b"caf\xe9\ncaf\xe8\ncaf\xe9\n"), 2);
    assert_eq!(misses("", "new york\nparis\nnew york\n"), 2);
    assert_eq!(figures("", "id\nname\nid\n")[0], Some(3), "a word that recurs is a key, not a header");
    assert_eq!(figures("--no-header", "id\nname\n")[0], Some(2));
}

#[test]
fn doubt_names_the_option_that_settles_it() {
    let cases = [
        ("1,7\n2,5\n3,7\n4,7\n", "--columns", "--columns time,key", 2),
        ("a,10,60\nb,10,30\na,10,60\n", "--columns", "--columns key,size,ttl", 2),
        ("a,x\na,y\n", "--delimiter none", "--delimiter none", 2),
        ("1 a 10\n2 a 10\n", "--delimiter space", "--delimiter space --columns time,key,size", 1),
        ("user|1\nuser|2\n", "--delimiter none", "--delimiter none", 2),
        ("Monday trace\na\na\n", "--skip 1", "--skip 1", 1),
        ("product\n1\n1\n", "--skip 0", "--skip 0", 2),
        ("artikel,groesse\na,1\na,1\n", "--skip 1 --columns key,size", "--skip 1 --columns key,size", 1),
        ("url,id\na,1\na,2\n", "2 columns could be the key", "--columns key,_", 1),
        ("sku,size\na,1\nb,1\n", "no column is the key", "--columns key,size", 2),
    ];
    for (trace, hint, args, expected) in cases {
        assert_refused("", trace, &["line 1", hint]);
        assert_eq!(misses(args, trace), expected, "{trace}");
    }
}

#[test]
fn a_bad_row_is_an_error_with_its_line_number() {
    let long_key = format!("{},1,get,0,1767225612", "k".repeat(65_536));
    let cases = [
        ("a,big,get,0,1767225612", "size \"big\""),
        ("a,-1,get,0,1767225612", "size \"-1\""),
        ("a,1.500,get,0,1767225612", "thousands"),
        ("a,,set,0,1767225612", "size is empty"),
        ("a,1,fetch,0,1767225612", "operation \"fetch\""),
        ("a,1,get,-5,1767225612", "negative"),
        ("a,1,get,\"1,500\",1767225612", "thousands"),
        ("a,1,get,NaN,1767225612", "TTL \"NaN\""),
        ("a,1,get,0,01/02/2026", "time \"01/02/2026\""),
        ("a,1,get,0,1e300", "--time-unit"),
        (",1,get,0,1767225612", "key is empty"),
        ("a,1", "expected 5 fields"),
        ("a,1,get,0,1767225612,x", "has 6"),
        ("\"a,1,get,0,1767225612", "quote is not closed"),
        ("\"a\"b,1,get,0,1767225612", "closing quote"),
        (&long_key, "limit is 65535"),
    ];
    for (row, cause) in cases {
        assert_refused("", format!("{HEADER}{ROWS}\n{row}\n{ROWS}").replace('\n', "\r\n"), &["line 10: ", cause]);
    }
    assert_refused("", "a;1,500\nb;64,000\n", &["line 1: ", "thousands"]);
    assert_refused("", "a,1\nb,oops\na,1\n", &["line 2: ", "oops"]);
    assert_refused("", format!("{}b\n", "a,1\n".repeat(100_000)), &["line 100001: "]);
}

#[test]
fn input_that_is_no_trace_is_refused() {
    assert_refused("", "", &["no requests"]);
    assert_refused("", HEADER, &["no requests"]);
    assert_refused("", "key,op\na,set\n", &["no reads"]);
    assert_refused("", b"\xfd7zXZ\0\0\x04", &["not a text file", "xz -dc"]);
    assert_refused("no-such-file.txt", "", &["no-such-file.txt", "No such file"]);
}
