//! Probes the pages of Prometheus that panes need.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{Method, StatusCode};
use serde_json::{Value, from_value, json};

use super::Notes;
use crate::source::prometheus::{Engine, Profile, Signals};
use crate::trial::{Http, Mode};

const ONLY_STEPS: &str = "only range queries get faster, from stored steps";
/// A remote read of nothing, compressed.
const EMPTY_READ: [u8; 1] = [0];

pub(super) async fn probe(http: &Http, url: &str, notes: &mut Notes) -> anyhow::Result<()> {
    let page = http.send(Method::GET, "/api/v1/query", &[("query", "time()")], Mode::Direct).await?;
    let is_answer = serde_json::from_slice::<Value>(&page.body).is_ok_and(|reply| reply["status"] == "success");
    if matches!(page.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        notes.ok("reachable", url);
        notes.refused(http.has_login(), &page.complaint());
        return Ok(());
    } else if !is_answer || url.ends_with("/api/v1") {
        let fix = match page.complaint().contains("HTTPS") {
            true => "start `upstream` with https://",
            false => {
                "`upstream` is the URL that /api/v1/query follows: with the store's prefix, and without /graph or /api/v1"
            }
        };
        let cause = if is_answer { "its pages lie above that path".into() } else { page.complaint() };
        notes.fail("reachable", format_args!("{url} is not the root of a Prometheus: {cause:.120}"), fix);
        return Ok(());
    }
    notes.ok("reachable", url);
    if page.headers.contains_key("x-transom-route") {
        notes.warn("reachable", "a Transom answers there", "set `upstream` to the store itself");
    }
    let status = async |name: &str| http.data(&format!("/api/v1/status/{name}"), &[]).await.unwrap_or_default();
    let pages = [status("buildinfo").await, status("flags").await, status("config").await];
    let Some(profile) = version(&pages, notes) else { return Ok(()) };
    let read = http.upstream.request(Method::POST, "/api/v1/read", http.headers.clone(), http.identity);
    let read = read.header(CONTENT_TYPE, "application/x-protobuf").header(CONTENT_ENCODING, "snappy");
    match read.body(&EMPTY_READ[..]).send().await.map_err(reqwest::Error::without_url)?.status() {
        StatusCode::OK => notes.ok("remote read", "open"),
        status => {
            let fix = "let POST /api/v1/read through whatever stands before the store";
            notes.warn("remote read", format_args!("{status}, so {ONLY_STEPS}"), fix);
        }
    }
    if let Err(cause) = http.data("/api/v1/format_query", &[("query", "1")]).await {
        let fix = "let /api/v1/format_query through whatever stands before the store";
        notes.warn("format_query", format_args!("{cause:#}; no query is answered from panes without it"), fix);
    }
    let metrics = http.send(Method::GET, "/metrics", &[], Mode::Direct).await?;
    match Signals::read(&String::from_utf8_lossy(&metrics.body), &profile) {
        Some(_) => notes.ok("change tracking", "by the store's /metrics"),
        None => notes.warn(
            "change tracking",
            format_args!(
                "/metrics gives {} without the store's own figures, so each recheck reads all again",
                metrics.status
            ),
            "let GET /metrics through whatever stands before the store, or raise `recheck`",
        ),
    }
    Ok(())
}

fn profile_of(build: &Value, flags: &Value, config: &Value) -> Profile {
    let pages =
        || Some((from_value(build.clone()).ok()?, from_value(flags.clone()).ok()?, from_value(config.clone()).ok()?));
    Profile::of(pages())
}

/// The profile, if panes reproduce this store.
fn version([build, flags, config]: &[Value; 3], notes: &mut Notes) -> Option<Profile> {
    let (profile, version) = (profile_of(build, flags, config), build["version"].as_str().unwrap_or("unknown"));
    // Whatever is to blame alone, among usual settings, is a cause.
    let usual = (json!({"version": "3.5.0"}), json!({"yaml": "global: {evaluation_interval: 1m}"}));
    let is_known = |build, feature: &str, config| {
        let mut flags = flags.as_object().cloned().unwrap_or_default();
        flags.insert("enable-feature".into(), feature.into());
        profile_of(build, &flags.into(), config).engine == Engine::Known
    };
    let mut features = flags["enable-feature"].as_str().unwrap_or_default().split(',').map(str::trim);
    let (found, fix): (String, String) = if profile.engine == Engine::Known {
        notes.ok("version", format_args!("Prometheus {version}"));
        return Some(profile);
    } else if config.is_null() || !is_known(&usual.0, "", &usual.1) {
        let fix = "if it is one, let /api/v1/status/buildinfo, flags and config through whatever stands before it";
        ("the store does not show itself to be a Prometheus".into(), fix.into())
    } else if !is_known(build, "", &usual.1) {
        (format!("panes do not reproduce Prometheus {version}"), "upgrade to Prometheus 2.53 or 3".into())
    } else if let Some(feature) = features.find(|feature| !is_known(&usual.0, feature, &usual.1)) {
        (format!("the feature {feature} may change answers"), format!("take {feature} out of --enable-feature"))
    } else {
        let fix = "take `remote_read` out of its config, and keep to six external labels";
        ("the store reads from another, or has too many external labels".into(), fix.into())
    };
    notes.warn("version", format_args!("{found}, so {ONLY_STEPS}"), &fix);
    None
}
