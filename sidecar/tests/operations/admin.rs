//! Who may use the admin listener, and listeners that serve TLS.

#[path = "../common/authority.rs"]
mod authority;

use anyhow::Result;
use http::Method;
use transom_harness::{Client, Route, Transom, judge, send};

use self::authority::Authority;
use crate::setup::{Product, Site, config, prometheus, promql};

const TOKEN: &str = "0123456789abcdef";

fn status(transom: &Transom, request: &str, headers: &[(&str, &str)]) -> Result<u16> {
    let (method, path) = request.split_once(' ').unwrap_or_default();
    let request = transom.admin.request(method.parse()?, path);
    let reply = send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))?;
    assert!(reply.header("access-control-allow-origin").is_none());
    Ok(reply.status.as_u16())
}

#[test]
fn a_page_of_another_origin_can_neither_read_nor_drive_it() -> Result<()> {
    let site = Site::start(Product::Prometheus, config())?;
    let (transom, own) = (&site.transom, site.transom.admin.url());
    let language = ("Accept-Language", "en");
    for foreign in [
        &[("Origin", "http://elsewhere.example")][..],
        &[("Origin", "null")],
        &[("Origin", "http://127.0.0.1:3000"), ("Sec-Fetch-Site", "same-site"), ("Sec-Fetch-Dest", "document")],
        &[("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Dest", "script")],
        &[("Host", "rebound.example"), ("Origin", "http://rebound.example"), language],
    ] {
        for request in ["POST /-/purge", "POST /-/mode?to=forward", "GET /-/audits", "GET /metrics"] {
            assert_eq!(status(transom, request, foreign)?, 403, "{request} with {foreign:?}");
        }
    }
    assert_eq!(status(transom, "GET /-/purge", &[])?, 405);
    assert_eq!(status(transom, "GET /-/mode?to=forward", &[])?, 200);
    assert_eq!((site.metric("generation", "")?, &*transom.admin.get("/-/mode")?.text()), (0.0, "accelerate\n"));
    assert_eq!(status(transom, "GET /metrics", &[("Host", "transom.example")])?, 200);
    assert_eq!(status(transom, "POST /-/purge", &[("Origin", own), language])?, 200);
    Ok(())
}

#[test]
fn a_token_guards_all_but_health_and_metrics_and_can_be_replaced() -> Result<()> {
    let config = config().variable("TRANSOM_ADMIN_TOKEN_FILE", "token").file("token", &format!("{TOKEN}\r\n"));
    let site = Site::start(Product::Prometheus, config)?;
    let (transom, bearer) = (&site.transom, format!("Bearer {TOKEN}"));
    assert_eq!(status(transom, "GET /metrics", &[])?, 200);
    assert_eq!(status(transom, "GET /-/audits", &[])?, 401);
    assert_eq!(status(transom, "POST /-/purge", &[("Authorization", "Bearer 0123456789abcdeF")])?, 401);
    send(transom.admin.request(Method::GET, "/-/audits").basic_auth("anyone", Some(TOKEN)))?.ok()?;
    transom.process.replace_file("token", "short")?;
    assert_eq!(status(transom, "POST /-/reload", &[("Authorization", &bearer)])?, 500);
    transom.process.replace_file("token", "fedcba9876543210")?;
    assert_eq!(status(transom, "POST /-/reload", &[("Authorization", &bearer)])?, 200);
    assert_eq!(status(transom, "GET /-/audits", &[("Authorization", &bearer)])?, 401);
    assert!(!transom.process.log().contains(TOKEN));
    Ok(())
}

#[test]
fn a_listener_serves_tls_and_takes_a_new_certificate_without_losing_panes() -> Result<()> {
    let (first, second) = (Authority::new()?, Authority::new()?);
    let (old, new) = (first.issue("127.0.0.1")?, second.issue("127.0.0.1")?);
    let config = config().prometheus("listen_cert_file = 'own.pem'\nlisten_key_file = 'own.key'");
    let config = config.file("own.pem", &old.0).file("own.key", &old.1);
    let store = prometheus()?;
    let transom = config.start(store.url())?;
    let url = transom.client.url().replace("http:", "https:");
    let trusting =
        |authority: &Authority| Client::with_tls(url.clone(), &authority.pem(), &format!("{}{}", old.0, old.1));
    judge(&store.client, &promql("usage"), &trusting(&first)?.ask(&promql("usage").wait())?.by(Route::Panes)?)?;
    assert!(transom.client.ask(&promql("usage")).is_err());
    transom.process.replace_file("own.pem", &new.0)?;
    transom.process.replace_file("own.key", &new.1)?;
    assert_eq!(status(&transom, "POST /-/reload", &[])?, 200);
    assert!(trusting(&first)?.ask(&promql("usage")).is_err());
    trusting(&second)?.ask(&promql("usage"))?.by(Route::Panes).map(drop)
}

#[test]
fn a_token_of_digits_is_a_token() -> Result<()> {
    let digits = "4821937465019283746";
    let transom = config().variable("TRANSOM_ADMIN_TOKEN", digits).start("http://127.0.0.1:1")?;
    assert_eq!(status(&transom, "GET /-/audits", &[("Authorization", &format!("Bearer {digits}"))])?, 200);
    Ok(())
}
