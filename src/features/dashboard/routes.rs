//! Which document each path names.

use std::ffi::CStr;

use super::board::Board;
use super::http::{Response, Site};

const HTML: &CStr = c"text/html; charset=utf-8";
const CSS: &CStr = c"text/css; charset=utf-8";
const SCRIPT: &CStr = c"text/javascript; charset=utf-8";
const JSON: &CStr = c"application/json";
const PROMETHEUS: &CStr = c"text/plain; version=0.0.4; charset=utf-8";

/// The page is part of the library, so it needs no files at run time and nothing from the network.
static PAGE: &[(&str, &CStr, &str)] = &[
    ("", HTML, include_str!("page/index.html")),
    ("icon.svg", c"image/svg+xml", include_str!("page/icon.svg")),
    ("style.css", CSS, include_str!("page/style.css")),
    ("address.js", SCRIPT, include_str!("page/address.js")),
    ("chart.js", SCRIPT, include_str!("page/chart.js")),
    ("classes.js", SCRIPT, include_str!("page/classes.js")),
    ("dom.js", SCRIPT, include_str!("page/dom.js")),
    ("format.js", SCRIPT, include_str!("page/format.js")),
    ("header.js", SCRIPT, include_str!("page/header.js")),
    ("legend.js", SCRIPT, include_str!("page/legend.js")),
    ("main.js", SCRIPT, include_str!("page/main.js")),
    ("moment.js", SCRIPT, include_str!("page/moment.js")),
    ("panels.js", SCRIPT, include_str!("page/panels.js")),
    ("parts.js", SCRIPT, include_str!("page/parts.js")),
    ("summary.js", SCRIPT, include_str!("page/summary.js")),
    ("timeline.js", SCRIPT, include_str!("page/timeline.js")),
    ("uplot.css", CSS, include_str!("page/vendor/uPlot.min.css")),
    ("uplot.js", SCRIPT, include_str!("page/vendor/uPlot.iife.min.js")),
    ("uplot-licence.txt", Response::PLAIN_TEXT, include_str!("page/vendor/uPlot.LICENSE")),
];

impl Site for Board {
    fn respond(&self, target: &str) -> Response {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        match path.strip_prefix('/').unwrap_or(path) {
            "stats.json" => Response::ok(JSON, self.stats_json()),
            "history.json" => history(self, query),
            "metrics" => match self.prometheus() {
                Ok(text) => Response::ok(PROMETHEUS, text),
                Err(error) => Response::refusal(503, error),
            },
            "jemalloc.txt" => Response::ok(Response::PLAIN_TEXT, self.jemalloc_report()),
            file => match PAGE.iter().find(|(name, ..)| *name == file) {
                Some(&(_, content_type, text)) => Response::ok(content_type, text),
                None => Response::refusal(
                    404,
                    "the dashboard has /, /stats.json, /history.json, /metrics and /jemalloc.txt",
                ),
            },
        }
    }
}

fn history(board: &Board, query: &str) -> Response {
    let parameter =
        |wanted| form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted).map(|(_, value)| value);
    let Ok(after_ms) = parameter("after").map_or(Ok(0), |after| after.parse()) else {
        return Response::refusal(400, "`after` is a Unix time in milliseconds");
    };
    match board.history_json(parameter("cache").as_deref(), after_ms) {
        Some(history) => Response::ok(JSON, history),
        None => Response::refusal(404, "no open cache has that name; /stats.json lists them"),
    }
}
