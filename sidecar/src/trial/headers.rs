//! Headers as a person types them, one `Name: value` a line.

use anyhow::Context;
use http::{HeaderMap, HeaderName, HeaderValue};

/// An error never repeats a line, which may hold a secret.
pub fn read_headers(text: &str) -> anyhow::Result<HeaderMap> {
    let read = |(name, value): (&str, &str)| {
        HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok())
    };
    let mut headers = HeaderMap::new();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let header = line.split_once(':').and_then(read);
        let (name, mut value) =
            header.with_context(|| format!("line {number} of the headers: expected `Name: value`"))?;
        value.set_sensitive(true);
        headers.try_append(name, value).context("there are too many headers")?;
    }
    Ok(headers)
}
