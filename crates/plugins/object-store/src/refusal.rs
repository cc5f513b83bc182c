//! What a server's error means.
//!
//! S3's error documents repeat the request, with its key and session token, so only their code and
//! message are kept.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDateTime};
use opdock_plugin::Status;
use reqwest::header::{AUTHORIZATION, DATE, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{StatusCode, Url};

use crate::fault::Fault;

const MAX_MESSAGE_CHARS: usize = 200;

/// Shorter values, such as `2` or `true`, are no secrets, and hiding them would garble the message.
const MIN_SECRET_BYTES: usize = 6;

pub(crate) fn explain(
    host: &str,
    code: StatusCode,
    headers: &HeaderMap,
    body: &str,
    secrets: &[String],
) -> Fault {
    let name = element(body, "Code").unwrap_or_default();
    let status = match (code.as_u16(), name) {
        (401 | 403 | 407, _) | (_, "ExpiredToken" | "InvalidToken") => Status::PERMISSION_DENIED,
        (404 | 410, _) => Status::NOT_FOUND,
        (408 | 504, _) | (_, "RequestTimeout") => Status::TIMED_OUT,
        (507, _) => Status::STORAGE_FULL,
        _ => Status::FAILED,
    };
    let parts = [name, element(body, "Message").unwrap_or_default()];
    let mut details = parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(": ");
    for (entity, text) in [
        ("&#39;", "'"),
        ("&apos;", "'"),
        ("&#34;", "\""),
        ("&quot;", "\""),
        ("&amp;", "&"),
    ] {
        details = details.replace(entity, text);
    }
    for secret in secrets
        .iter()
        .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
    {
        details = details.replace(secret, "***");
    }
    let details: String = details
        .chars()
        .take(MAX_MESSAGE_CHARS)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();

    let mut message = format!("{host} answered {}", code.as_u16());
    message.extend(code.canonical_reason().map(|reason| format!(" {reason}")));
    if !details.is_empty() {
        message += &format!(" ({details})");
    }
    let mut fault = Fault::new(status, message);
    fault.code = Some(code.as_u16());
    fault.is_passing =
        status == Status::TIMED_OUT || matches!(code.as_u16(), 429 | 500 | 502 | 503);
    let location = headers
        .get(LOCATION)
        .map(|it| String::from_utf8_lossy(it.as_bytes()).into());
    fault.location = location.filter(|_| matches!(code.as_u16(), 301..=303 | 307 | 308));
    match headers
        .get("x-amz-bucket-region")
        .and_then(|region| region.to_str().ok())
    {
        Some(region) if matches!(code.as_u16(), 301 | 307 | 400) && status == Status::FAILED => {
            fault.help(format_args!(
                "the bucket is in {region}; set AWS_REGION to that"
            ))
        }
        _ => fault,
    }
}

/// How long `Retry-After` says to wait. A date counts from the server's own clock.
pub(crate) fn pause_asked_for(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| http_date(text(name)?);
    match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(f64::min(seconds, 1e12)).ok(),
        Err(_) => {
            (date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now))).ok()
        }
    }
}

/// A date in any of HTTP's three forms.
pub(crate) fn http_date(text: &str) -> Option<SystemTime> {
    let old = |form| {
        Some(
            NaiveDateTime::parse_from_str(text, form)
                .ok()?
                .and_utc()
                .into(),
        )
    };
    (DateTime::parse_from_rfc2822(text).ok().map(Into::into))
        .or_else(|| old("%A, %d-%b-%y %T GMT"))
        .or_else(|| old("%a %b %e %T %Y"))
}

/// The values in a request's query string, as sent and decoded.
pub(crate) fn secrets_of_url(url: &Url) -> impl Iterator<Item = String> {
    let sent = url
        .query()
        .unwrap_or_default()
        .split('&')
        .map(|pair| pair.split_once('=').map_or(pair, |pair| pair.1));
    sent.map(str::to_owned)
        .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
}

/// The credentials in a request's headers.
pub(crate) fn secrets_of_headers(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let whole = [
        "x-amz-security-token",
        "x-amz-s3session-token",
        "x-amz-server-side-encryption-customer-key",
    ];
    // Such as `Basic SECRET`, or `AWS4-HMAC-SHA256 Credential=KEY/date/..., Signature=SECRET`.
    let words = text(AUTHORIZATION.as_str())
        .unwrap_or_default()
        .split([' ', ','])
        .filter(|word| !["Basic", "Bearer", "AWS4-HMAC-SHA256"].contains(word));
    let parts = words
        .filter(|word| !word.starts_with("SignedHeaders="))
        .map(|word| match word.split_once('=') {
            Some(("Credential", scope)) => scope.split('/').next().unwrap_or(scope),
            Some(("Signature", signature)) => signature,
            _ => word,
        });
    whole
        .into_iter()
        .filter_map(text)
        .chain(parts)
        .map(str::to_owned)
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0.trim())
}
