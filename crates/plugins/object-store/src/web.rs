//! `http://` and `https://`, which can only be read.
//!
//! `object_store`'s own HTTP store is not used: it needs ranges and a stated length, and it has no
//! place for one file's query string.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt};
use opdock_plugin::filesystem::{FileSystem, Metadata, ReadFile, io_error};
use opdock_plugin::{Error, Result, Settings, Status};
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_RANGE, ETAG, HeaderMap, HeaderValue, LAST_MODIFIED,
    RANGE,
};
use reqwest::{Response, StatusCode, Url};

use crate::config::{Config, HTTP_TOKEN};
use crate::download::{Answer, Download, Retries, Source, Version, WINDOW, first_answer};
use crate::executor::block_on;
use crate::fault::Fault;
use crate::tokens::Tokens;
use crate::transport::{Transport, host};

const MAX_REDIRECTS: usize = 10;

/// An answer of unknown length may never end.
const MAX_UNSTATED_BYTES: u64 = 4 << 30;

pub(crate) type Http = Web<false>;
pub(crate) type Https = Web<true>;

pub(crate) struct Web<const TLS: bool> {
    transport: Transport,
    attempts: u32,
    token_setting: String,
}

impl<const TLS: bool> Web<TLS> {
    fn resource(&self, uri: &str) -> Result<Resource> {
        let url = Url::parse(uri).map_err(|error| {
            Error::new(
                Status::INVALID_ARGUMENT,
                format_args!("it is not a valid URL: {error}"),
            )
        })?;
        Ok(Resource {
            transport: self.transport.clone(),
            url,
            token_setting: self.token_setting.clone(),
        })
    }
}

impl<const TLS: bool> FileSystem for Web<TLS> {
    const SCHEME: &'static str = if TLS { "https" } else { "http" };

    fn start(settings: &Settings) -> Result<Self> {
        let config = Config::new(settings)?;
        let transport = block_on(async { Transport::new(&config, Tokens::for_web(&config)?) })?;
        Ok(Self {
            transport,
            attempts: config.patience.attempts,
            token_setting: config.name(HTTP_TOKEN),
        })
    }

    fn open(&self, uri: &str) -> Result<(Box<dyn ReadFile>, Metadata)> {
        let resource = self.resource(uri)?;
        let first = block_on(first_answer(&resource, WINDOW, self.attempts))?;
        if first.version.is_recognisable() {
            return Ok(Download::start(resource, first, self.attempts));
        }
        // Two answers could be of two versions, so one must do for every read.
        let (file, metadata) = block_on(resource.save(first, self.attempts))?;
        Ok((Box::new(Saved(file)), metadata))
    }

    fn stat(&self, uri: &str) -> Result<Metadata> {
        let resource = self.resource(uri)?;
        let first = block_on(first_answer(&resource, 1, self.attempts))?;
        match first.version.size {
            Some(size) => Ok(first.version.metadata(size)),
            None => Ok(block_on(resource.save(first, self.attempts))?.1),
        }
    }
}

struct Resource {
    transport: Transport,
    url: Url,
    token_setting: String,
}

impl Resource {
    /// Follows redirects. Each server gets only its own token, and the first its own password.
    async fn follow(&self, headers: HeaderMap) -> Result<Response, Fault> {
        let mut url = self.url.clone();
        let stop = |url: &Url, why: &str| {
            Fault::new(
                Status::FAILED,
                format_args!("the request to {} cannot go on: {why}", host(url)),
            )
        };
        for _ in 0..=MAX_REDIRECTS {
            let fault = match self
                .transport
                .get(url.clone(), &self.url, headers.clone())
                .await
            {
                Err(fault) => fault,
                answer => return answer,
            };
            let Some(location) = &fault.location else {
                return Err(match fault.code {
                    Some(401 | 403) if url.origin() == self.url.origin() => {
                        fault.help(format_args!(
                            "if it needs a token, or another one, set {} to {}=TOKEN",
                            self.token_setting,
                            url.origin()
                                .ascii_serialization()
                                .trim_start_matches("https://")
                        ))
                    }
                    _ => fault,
                });
            };
            let mut next =
                (url.join(location)).map_err(|_| stop(&url, "it is redirected to no valid URL"))?;
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(stop(
                    &url,
                    "it is redirected from https to an address without encryption",
                ));
            }
            if next.origin() == url.origin() && next.username().is_empty() {
                // Neither can fail, as the URL has a host.
                let _ = (
                    next.set_username(url.username()),
                    next.set_password(url.password()),
                );
            }
            url = next;
        }
        Err(stop(
            &self.url,
            &format!("it is redirected more than {MAX_REDIRECTS} times"),
        ))
    }
}

impl Source for Resource {
    async fn get(&self, range: Option<Range<u64>>) -> Result<Answer, Fault> {
        let mut headers =
            HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
        if let Some(Range { start, end }) = range {
            let value = format!("bytes={start}-{}", end - 1);
            headers.insert(RANGE, value.try_into().expect("it is ASCII"));
        }
        let response = self.follow(headers).await?;
        let header = |name| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        if let Some(coding) = header(CONTENT_ENCODING).filter(|coding| is_compressed(coding)) {
            let message = format!("the server sent it {coding}-encoded, though asked not to");
            return Err(Fault::new(Status::INVALID_DATA, message)
                .help("serve it without a Content-Encoding"));
        }
        let stated = header(CONTENT_RANGE).and_then(content_range);
        let (part, size) = match (response.status(), stated) {
            // Some servers send a part with the status of a whole.
            (
                StatusCode::OK
                | StatusCode::NON_AUTHORITATIVE_INFORMATION
                | StatusCode::PARTIAL_CONTENT,
                Some((part, size)),
            ) => (Some(part), size),
            (StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION, None) => {
                (None, response.content_length())
            }
            (StatusCode::PARTIAL_CONTENT, None) => {
                let message = "the server sent a part, and did not say which";
                return Err(Fault::new(Status::INVALID_DATA, message));
            }
            (other, _) => {
                return Err(Fault::new(
                    Status::FAILED,
                    format_args!("the server answered {other}, not with a file"),
                ));
            }
        };
        let version = Version {
            size,
            etag: header(ETAG).map(str::to_owned),
            modified: header(LAST_MODIFIED).and_then(crate::refusal::http_date),
        };
        Ok(Answer {
            version,
            part,
            body: self.transport.body(response).boxed(),
        })
    }
}

/// Object stores also put words such as `utf-8` and `aws-chunked` there, which change no byte.
fn is_compressed(codings: &str) -> bool {
    let known = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"];
    (codings.split(',')).any(|coding| known.contains(&&*coding.trim().to_ascii_lowercase()))
}

/// Reads `bytes FIRST-LAST/SIZE`, whose size may be `*`.
fn content_range(text: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (range, size) = text.trim().strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let part = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    let size = if size == "*" {
        None
    } else {
        Some(size.parse().ok()?)
    };
    (!part.is_empty() && size.is_none_or(|size| part.end <= size)).then_some((part, size))
}

impl Resource {
    /// Saves one whole answer to a temporary file.
    async fn save(&self, first: Answer, attempts: u32) -> Result<(File, Metadata), Fault> {
        let mut first = Some(first).filter(Answer::is_whole);
        let mut retries = Retries::new(attempts);
        loop {
            match self.try_save(first.take()).await {
                Err(fault) => retries.after(fault).await?,
                saved => return saved,
            }
        }
    }

    async fn try_save(&self, answer: Option<Answer>) -> Result<(File, Metadata), Fault> {
        let mut answer = match answer {
            Some(answer) => answer,
            None => self.get(None).await?,
        };
        if !answer.is_whole() {
            return Err(Fault::new(
                Status::INVALID_DATA,
                "the server sent a part when asked for the whole",
            ));
        }
        let unsaved = |error: io::Error| {
            let folder = std::env::temp_dir();
            Fault::new(
                Status::FAILED,
                format_args!("it cannot be saved in {}: {error}", folder.display()),
            )
        };
        let mut file = tempfile::tempfile().map_err(unsaved)?;
        let (mut size, limit) = (0, answer.version.size.unwrap_or(MAX_UNSTATED_BYTES));
        while let Some(chunk) = answer.body.try_next().await? {
            size += chunk.len() as u64;
            if size > limit {
                let message = format!(
                    "the server sent more than {limit} bytes, without saying so beforehand"
                );
                return Err(Fault::new(Status::INVALID_DATA, message));
            }
            file.write_all(&chunk).map_err(unsaved)?;
        }
        if answer.version.size.is_some_and(|stated| size < stated) {
            return Err(Fault::passing(
                Status::DISCONNECTED,
                format_args!("the connection was cut after {size} bytes"),
            ));
        }
        Ok((file, answer.version.metadata(size)))
    }
}

impl Answer {
    fn is_whole(&self) -> bool {
        self.part
            .as_ref()
            .is_none_or(|part| part.start == 0 && Some(part.end) == self.version.size)
    }
}

struct Saved(File);

impl ReadFile for Saved {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.0
            .seek(SeekFrom::Start(offset))
            .and_then(|_| self.0.read(buffer))
            .map_err(io_error)
    }
}
