//! Any bytes, as a trace for `kvcache replay`. The first line is the options.

#![no_main]
// The tool is a program and not a library, so its modules are included, with more than is used here.
#![allow(dead_code, unused_imports)]

#[path = "../../cli/src/replay/trace/mod.rs"]
mod trace;
#[path = "../../cli/src/units.rs"]
mod units;

use std::io::Read;

use clap::Parser;

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Arguments {
    #[command(flatten)]
    options: trace::Options,
}

type Request = (Vec<u8>, trace::Op, u64, Option<u64>, u64);

fn requests(input: impl Read, options: &trace::Options) -> Option<Vec<Request>> {
    let mut requests = Vec::new();
    let summary = trace::read(input, options, None, &mut |batch| {
        requests.extend(batch.iter().map(|(key, it)| (key.to_vec(), it.op, it.size, it.ttl_ms, it.time_ms)));
        Ok(())
    });
    let summary = summary.inspect_err(|error| assert!(!error.to_string().is_empty())).ok()?;
    assert_eq!(summary.requests, requests.len() as u64);
    assert_eq!(summary.reads, requests.iter().filter(|request| request.1 == trace::Op::Read).count() as u64);
    assert!((0.0..=1.0).contains(&summary.guessed_share));
    assert!(requests.is_sorted_by_key(|request| request.4), "time never runs backwards");
    Some(requests)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else { return };
    let (words, text) = (String::from_utf8_lossy(&bytes[..end]), &bytes[end + 1..]);
    let Ok(Arguments { options }) = Arguments::try_parse_from(words.split_whitespace()) else { return };
    let plain = requests(text, &options);

    let (first, second) = text.split_at(text.len() / 3);
    assert_eq!(requests(first.chain(second), &options), plain, "a pipe may deliver it in any pieces");

    // The same trace as other programs save it.
    if let Some(text) = str::from_utf8(text).ok().filter(|text| !text.contains(['\r', '\u{feff}'])) {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let as_utf16: Vec<u8> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(requests(from_windows.as_bytes(), &options), plain);
        assert_eq!(requests(&as_utf16[..], &options), plain);
    }
});
