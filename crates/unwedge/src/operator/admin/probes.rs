//! `/livez`, `/healthz` and `/readyz`, in controller-runtime's format. They show check names and reason words only.

use http::{StatusCode, Uri};

use super::routes::{Response, params, plain};
use crate::operator::vitals::{Check, Vitals};

pub(super) fn answer(vitals: &Vitals, uri: &Uri) -> Response {
    let not_found = || plain(StatusCode::NOT_FOUND, "404 page not found\n");
    let path = uri.path().trim_matches('/');
    let (probe, only) = path.split_once('/').unwrap_or((path, ""));
    let checks = match probe {
        "livez" | "healthz" => vitals.liveness(),
        "readyz" => vitals.readiness(),
        _ => return not_found(),
    };
    if only.is_empty() {
        return all(&checks, params(uri, "exclude").collect(), params(uri, "verbose").next().is_some());
    }
    match checks.iter().find(|(name, _)| *name == only) {
        Some((_, None)) => plain(StatusCode::OK, "ok"),
        Some((_, Some(reason))) => {
            plain(StatusCode::INTERNAL_SERVER_ERROR, format!("internal server error: {reason}\n"))
        }
        None => not_found(),
    }
}

fn all(checks: &[Check], mut excluded: std::collections::BTreeSet<String>, is_verbose: bool) -> Response {
    let (mut text, mut has_failed) = (String::new(), false);
    for (name, failure) in checks {
        text += &match failure {
            _ if excluded.remove(*name) => format!("[+]{name} excluded: ok\n"),
            None => format!("[+]{name} ok\n"),
            Some(reason) => {
                has_failed = true;
                format!("[-]{name} failed: {reason}\n")
            }
        };
    }
    if !excluded.is_empty() {
        let unknown: Vec<_> = excluded.iter().map(|name| format!("{name:?}")).collect();
        text += &format!("warn: some health checks cannot be excluded: no matches for {}\n", unknown.join(","));
    }
    match (has_failed, is_verbose) {
        (true, _) => plain(StatusCode::INTERNAL_SERVER_ERROR, text + "healthz check failed\n"),
        (false, true) => plain(StatusCode::OK, text + "healthz check passed\n"),
        (false, false) => plain(StatusCode::OK, "ok"),
    }
}
