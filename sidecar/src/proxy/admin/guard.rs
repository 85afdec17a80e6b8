//! Who may use the admin listener.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{ACCEPT_LANGUAGE, AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};

use crate::config::Token;

pub struct Guard(pub Option<Token>);

pub type Denial = (StatusCode, &'static str);

impl Guard {
    /// An `is_open` page shows no query and changes nothing.
    pub fn check(&self, headers: &HeaderMap, peer: IpAddr, is_open: bool) -> Result<(), Denial> {
        if is_from_another_origin(headers) {
            return Err((StatusCode::FORBIDDEN, "A page of another origin may not use the admin listener."));
        }
        // A web page can point its own name at this address. Every browser names a language, and no scraper does.
        let may_be_rebound = !is_addressed_directly(headers) && (!is_open || headers.contains_key(ACCEPT_LANGUAGE));
        match &self.0 {
            _ if is_open && !may_be_rebound => Ok(()),
            Some(token) if token.is_in(headers) || password(headers).is_some_and(|it| token.matches(&it)) => Ok(()),
            Some(_) => Err((StatusCode::UNAUTHORIZED, "Send the admin token, as a bearer token or as a password.")),
            None if peer.to_canonical().is_loopback() && !may_be_rebound => Ok(()),
            None => Err((StatusCode::FORBIDDEN, "Beyond loopback, or under a host name, this needs `admin.token`.")),
        }
    }
}

fn text(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Following a link here is harmless, since the page that holds the link sees nothing of the reply.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    match text(headers, "sec-fetch-site") {
        Some("same-origin" | "none") => false,
        Some(_) => text(headers, "sec-fetch-dest") != Some("document") || headers.contains_key(ORIGIN),
        None => {
            text(headers, ORIGIN).is_some_and(|origin| origin.split_once("://").map(|it| it.1) != text(headers, HOST))
        }
    }
}

fn is_addressed_directly(headers: &HeaderMap) -> bool {
    let is_direct = |host: &str| host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok();
    text(headers, HOST)
        .is_none_or(|host| host.parse::<Authority>().is_ok_and(|it| is_direct(it.host().trim_matches(['[', ']']))))
}

fn password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, secret) = text(headers, AUTHORIZATION)?.split_once(' ')?;
    let login = BASE64_STANDARD.decode(secret.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    login.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_only_open_pages_do_without_a_token() {
        let (peer, mut headers) = ("192.0.2.7".parse().unwrap(), HeaderMap::new());
        let (bare, guarded) = (Guard(None), Guard(Token::new("0123456789abcdef").ok()));
        assert!(bare.check(&headers, peer, true).is_ok() && guarded.check(&headers, peer, true).is_ok());
        assert!(bare.check(&headers, peer, false).is_err() && guarded.check(&headers, peer, false).is_err());
        headers.insert(AUTHORIZATION, "Bearer 0123456789abcdef".parse().unwrap());
        assert!(bare.check(&headers, peer, false).is_err() && guarded.check(&headers, peer, false).is_ok());
    }
}
