//! Tokens that are sent only to the server that they were given for.

use std::path::PathBuf;

use opdock_plugin::{Result, Status};
use reqwest::Url;
use reqwest::header::HeaderValue;

use crate::config::{Config, HTTP_TOKEN};
use crate::fault::Fault;

/// It has no `Debug`, as it holds secrets.
#[derive(Default)]
pub(crate) struct Tokens {
    /// A server's address, and the header for every request to it.
    bearers: Vec<(Url, HeaderValue)>,
    /// The one URL that gives a container its credentials, and its token.
    container: Option<(Url, ContainerToken)>,
}

enum ContainerToken {
    /// It is read for each request, as it may be renewed.
    File(PathBuf),
    Text(HeaderValue),
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Tokens {
    /// Reads `HOST=TOKEN` entries. A host without a scheme is an `https` one.
    pub(crate) fn for_web(config: &Config) -> Result<Self> {
        let bearer = |entry: &str| {
            let (host, token) = entry.split_once('=')?;
            let scheme = if host.contains("://") { "" } else { "https://" };
            let server = Url::parse(&format!("{scheme}{}", host.trim())).ok()?;
            // People copy the word `Bearer` with a token.
            let token = match token.split_whitespace().collect::<Vec<_>>()[..] {
                [word, token] if word.eq_ignore_ascii_case("bearer") => token,
                [token] => token,
                _ => return None,
            };
            // A token may end in `=`. One elsewhere belongs to the next entry, after a wrong separator.
            let unpadded = token.trim_end_matches('=');
            let is_token = !unpadded.is_empty() && token.is_ascii() && !unpadded.contains('=');
            let is_bare =
                server.path() == "/" && server.username().is_empty() && server.query().is_none();
            (is_token && is_bare).then_some((server, secret(&format!("Bearer {token}"))?))
        };
        let entries = config
            .get(HTTP_TOKEN)
            .unwrap_or_default()
            .split([',', '\n']);
        let bearers: Option<_> = entries
            .filter(|it| !it.trim().is_empty())
            .map(bearer)
            .collect();
        let expected = "HOST=TOKEN, such as hub.example.com=TOKEN, with commas between several";
        Ok(Self {
            bearers: bearers.ok_or_else(|| config.invalid(HTTP_TOKEN, expected))?,
            container: None,
        })
    }

    /// As in Amazon's own clients, a token's file wins over its text.
    pub(crate) fn for_container(config: &Config) -> Result<Self> {
        const TEXT: &str = "aws_container_authorization_token";
        let token = match (
            config.get("aws_container_authorization_token_file"),
            config.get(TEXT),
        ) {
            (Some(file), _) => ContainerToken::File(file.into()),
            (None, Some(text)) => ContainerToken::Text(
                secret(text).ok_or_else(|| config.invalid(TEXT, "one line of text"))?,
            ),
            (None, None) => return Ok(Self::default()),
        };
        let url = config.get("aws_container_credentials_full_uri");
        Ok(Self {
            bearers: Vec::new(),
            container: url.and_then(|url| Some((Url::parse(url).ok()?, token))),
        })
    }

    /// The `Authorization` header for a URL, if one was given for it.
    pub(crate) fn get(&self, url: &Url) -> Result<Option<HeaderValue>, Fault> {
        let (_, token) = match self.container.as_ref().filter(|(own, _)| own == url) {
            Some(container) => container,
            None => {
                let mut bearers = self.bearers.iter();
                let found = bearers.find(|(server, _)| server.origin() == url.origin());
                return Ok(found.map(|(_, header)| header.clone()));
            }
        };
        let file = match token {
            ContainerToken::Text(header) => return Ok(Some(header.clone())),
            ContainerToken::File(file) => file,
        };
        let text = std::fs::read_to_string(file).map_err(|error| error.to_string());
        let header = text.and_then(|text| secret(&text).ok_or("it is not one line of text".into()));
        header.map(Some).map_err(|reason| {
            let message = format!("cannot read the token in {}: {reason}", file.display());
            Fault::new(Status::PERMISSION_DENIED, message)
        })
    }
}
