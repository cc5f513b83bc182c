//! HTTP requests that fail when nothing moves, however long they take otherwise.

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpRequestBody, HttpResponse,
    HttpResponseBody, HttpService,
};
use opdock_plugin::{Result, Status};
use reqwest::header::{AUTHORIZATION, TRANSFER_ENCODING};
use reqwest::redirect::Policy;
use reqwest::{Body, Client, Method, Request, Response, Url};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::config::Config;
use crate::fault::{Fault, causes};
use crate::tokens::Tokens;
use crate::{refusal, tls};

/// An upload's progress is noted after each piece of this size.
const PIECE_BYTES: usize = 128 << 10;

/// What has been sent may still be moving, unseen, through the buffers of both ends. So each time
/// this much is sent, the server may be silent for one more timeout, up to [`SLOW_WORK`] in all.
const BUFFERED_BYTES: usize = 512 << 10;

/// How much of an error document is read.
const MAX_ERROR_BYTES: usize = 16 << 10;

/// How many timeouts a server may be silent for while it copies an object or joins its parts.
const SLOW_WORK: u32 = 10;

/// The longest that a server may ask to be left alone for.
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Transport {
    client: Client,
    timeout: Duration,
    timeout_setting: Arc<str>,
    tokens: Arc<Tokens>,
    /// For each server that has asked for a pause, when that ends.
    pauses: Arc<Mutex<HashMap<String, Instant>>>,
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

/// When a byte of a request last moved, and how many have.
#[derive(Clone)]
struct Progress(Arc<Mutex<(Instant, usize)>>);

impl Progress {
    fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), 0))))
    }

    fn note(&self, bytes: usize) {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *state = (Instant::now(), state.1.saturating_add(bytes));
    }

    fn last(&self) -> (Instant, usize) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transport {
    pub(crate) fn new(config: &Config, tokens: Tokens) -> Result<Self> {
        let mut builder = Client::builder()
            .user_agent(concat!("opdock/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls::client_config(config)?)
            .http1_only()
            // Whoever follows a redirect must decide what the next server is told.
            .redirect(Policy::none())
            // A host that links this in may have turned these features on. A file is its bytes.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate();
        if !config.uses_environment {
            builder = builder.no_proxy();
        }
        Ok(Self {
            client: builder.build()?,
            timeout: config.patience.timeout,
            timeout_setting: config.name("timeout").into(),
            tokens: tokens.into(),
            pauses: Arc::default(),
        })
    }

    /// One attempt. Any answer but a success is a fault, which hides the secrets of the URL that
    /// was `asked` for too.
    pub(crate) async fn get(
        &self,
        url: Url,
        asked: &Url,
        headers: reqwest::header::HeaderMap,
    ) -> Result<Response, Fault> {
        let host = host(&url);
        let request = self
            .client
            .get(url)
            .headers(headers)
            .build()
            .map_err(|error| broken(&host, error))?;
        let token = self.tokens.get(asked)?.map(|token| (AUTHORIZATION, token));
        let mut secrets = Vec::from_iter(refusal::secrets_of_headers(&token.into_iter().collect()));
        secrets.extend(refusal::secrets_of_url(asked));
        self.send(request, secrets, Progress::new(), self.timeout)
            .await
    }

    async fn send(
        &self,
        mut request: Request,
        mut secrets: Vec<String>,
        progress: Progress,
        limit: Duration,
    ) -> Result<Response, Fault> {
        let first = host(request.url());
        let pauses = || self.pauses.lock().unwrap_or_else(PoisonError::into_inner);
        let pause = || {
            pauses()
                .get(&first)
                .copied()
                .filter(|&end| end > Instant::now())
        };
        while let Some(end) = pause() {
            sleep_until(end).await;
            progress.note(0);
        }
        // A URL's own password comes first. `object_store` leaves the header empty for us to fill.
        let headers = request.headers();
        if headers.get(AUTHORIZATION).is_none_or(|it| it.is_empty()) {
            match self.tokens.get(request.url())? {
                Some(token) => request.headers_mut().insert(AUTHORIZATION, token),
                None => request.headers_mut().remove(AUTHORIZATION),
            };
        }
        secrets.extend(refusal::secrets_of_headers(request.headers()));
        secrets.extend(refusal::secrets_of_url(request.url()));
        let mut pending = pin!(self.client.execute(request));
        let mut response = loop {
            let (last, sent) = progress.last();
            let timeouts = (1 + sent / BUFFERED_BYTES).min(SLOW_WORK as usize);
            let limit = limit.max(self.timeout * timeouts as u32);
            match timeout_at(last + limit, &mut pending).await {
                Ok(result) => break result.map_err(|error| broken(&first, error))?,
                Err(_) if progress.last().0 == last => return Err(self.stalled(&first, limit)),
                Err(_) => {}
            }
        };
        if response.status().is_success() {
            return refuse_encoded(&response).map(|()| response);
        }
        let mut body = Vec::new();
        let deadline = Instant::now() + self.timeout;
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        let (body, headers) = (String::from_utf8_lossy(&body), response.headers());
        let fault = refusal::explain(&first, response.status(), headers, &body, &secrets);
        match refusal::pause_asked_for(headers).filter(|_| fault.is_passing) {
            Some(pause) if pause > MAX_PAUSE => {
                let (asked, limit) = (pause.as_secs(), MAX_PAUSE.as_secs());
                let message = format!(
                    "{fault}, and asks to wait {asked} s (Retry-After), above the limit of {limit} s"
                );
                return Err(Fault::new(fault.status, message).help("try again after that time"));
            }
            Some(pause) => {
                opdock_plugin::logging::info!("{first} asks to wait {} s", pause.as_secs_f64());
                let (now, mut pauses) = (Instant::now(), pauses());
                pauses.retain(|_, end| *end > now);
                let end = pauses.entry(first.clone()).or_insert(now);
                *end = (now + pause).max(*end);
            }
            None => {}
        }
        Err(fault)
    }

    /// The chunks of a response. Only the time spent waiting for one counts toward the timeout.
    pub(crate) fn body(
        &self,
        response: Response,
    ) -> impl Stream<Item = Result<Bytes, Fault>> + Send + Sync + use<> {
        self.body_within(response, self.timeout)
    }

    fn body_within(
        &self,
        response: Response,
        limit: Duration,
    ) -> impl Stream<Item = Result<Bytes, Fault>> + Send + Sync + use<> {
        stream::try_unfold(
            (self.clone(), response),
            move |(transport, mut response)| async move {
                match timeout(limit, response.chunk()).await {
                    Ok(Ok(chunk)) => Ok(chunk.map(|chunk| (chunk, (transport, response)))),
                    Ok(Err(error)) => Err(broken(&host(response.url()), error)),
                    Err(_) => Err(transport.stalled(&host(response.url()), limit)),
                }
            },
        )
    }

    fn stalled(&self, host: &str, limit: Duration) -> Fault {
        let seconds = limit.as_secs_f64();
        let message = format!("timed out: {host} stalled for {seconds} s");
        Fault::passing(Status::TIMED_OUT, message).help(format_args!(
            "if the server is only slow, raise {}, which is in seconds",
            self.timeout_setting
        ))
    }

    async fn serve(&self, request: HttpRequest) -> Result<HttpResponse, Fault> {
        let (parts, body) = request.into_parts();
        let url = Url::parse(&parts.uri.to_string())
            .map_err(|error| Fault::new(Status::INVALID_ARGUMENT, error))?;
        let is_slow = parts.headers.contains_key("x-amz-copy-source")
            || parts.method == Method::POST
                && url.query().is_some_and(|query| query.contains("uploadId="));
        let limit = self.timeout * if is_slow { SLOW_WORK } else { 1 };
        let is_listing = url.query_pairs().any(|(key, _)| key == "list-type");
        let progress = Progress::new();
        let mut request = Request::new(parts.method, url);
        *request.headers_mut() = parts.headers;
        *request.body_mut() = Some(watched(body, progress.clone()));

        let mut response = self.send(request, Vec::new(), progress, limit).await?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        // Any web page would parse as a listing of nothing.
        let kind = headers.get(reqwest::header::CONTENT_TYPE);
        if is_listing && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
            let message = format!("{} sent a web page, not a listing", host(response.url()));
            return Err(Fault::new(Status::INVALID_DATA, message)
                .help("check that the endpoint is the S3 API, and not a console or a proxy"));
        }
        let frames = self
            .body_within(response, limit)
            .map_ok(http_body::Frame::data)
            .map_err(HttpError::from);
        let mut answer = HttpResponse::new(HttpResponseBody::new(StreamBody::new(frames)));
        (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
        Ok(answer)
    }
}

/// The client undoes chunks and no other `Transfer-Encoding`, so such a body is not the file.
fn refuse_encoded(response: &Response) -> Result<(), Fault> {
    let values = response.headers().get_all(TRANSFER_ENCODING).iter();
    let values: Vec<_> = values
        .map(|it| String::from_utf8_lossy(it.as_bytes()))
        .collect();
    let all = values.join(",").to_lowercase();
    let codings: Vec<_> = all.split(',').map(str::trim).collect();
    let undone = codings.strip_suffix(&["chunked"]).unwrap_or(&codings);
    if undone
        .iter()
        .all(|coding| ["", "identity"].contains(coding))
    {
        return Ok(());
    }
    let message = format!(
        "{} sent it with the Transfer-Encoding `{}`, though not asked to",
        host(response.url()),
        all.escape_debug()
    );
    Err(Fault::new(Status::INVALID_DATA, message)
        .help("serve it with no Transfer-Encoding but chunked"))
}

fn watched(body: HttpRequestBody, progress: Progress) -> Body {
    if let Some(bytes) = body.as_bytes() {
        return bytes.clone().into();
    }
    let pieces = |mut bytes: Bytes| {
        let next = move || {
            (!bytes.is_empty())
                .then(|| Ok::<_, HttpError>(bytes.split_to(PIECE_BYTES.min(bytes.len()))))
        };
        stream::iter(std::iter::from_fn(next))
    };
    Body::wrap_stream(
        body.into_data_stream()
            .map_ok(pieces)
            .try_flatten()
            .inspect_ok(move |piece| progress.note(piece.len())),
    )
}

/// What messages call a server.
pub(crate) fn host(url: &Url) -> String {
    let name = url.host_str().unwrap_or("the server");
    url.port()
        .map_or_else(|| name.to_owned(), |port| format!("{name}:{port}"))
}

fn broken(host: &str, error: reqwest::Error) -> Fault {
    let error = error.without_url();
    let cause = causes(&error).last().unwrap_or(&error);
    if causes(&error).any(is_untrusted) {
        let message = format!("cannot trust {host}: {cause}");
        Fault::new(Status::UNREACHABLE, message).help(
            "to trust a private authority, name its certificate in SSL_CERT_FILE or AWS_CA_BUNDLE",
        )
    } else if error.is_connect() {
        let message = format!("cannot connect to {host}: {cause}");
        Fault::passing(Status::UNREACHABLE, message)
    } else if error.is_builder() {
        let message = format!("the request to {host} cannot go on: {cause}");
        Fault::new(Status::FAILED, message)
    } else {
        let message = format!("the connection to {host} was cut: {cause}");
        Fault::passing(Status::DISCONNECTED, message)
    }
}

/// The TLS error comes wrapped in I/O errors, whose `source` passes over what they hold.
fn is_untrusted(error: &(dyn std::error::Error + 'static)) -> bool {
    use rustls::Error::InvalidCertificate;
    match error.downcast_ref().and_then(std::io::Error::get_ref) {
        Some(inner) => is_untrusted(inner),
        None => matches!(error.downcast_ref(), Some(InvalidCertificate(_))),
    }
}

impl HttpService for Transport {
    // What `#[async_trait]` would write.
    fn call<'this, 'future>(
        &'this self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'future>>
    where
        'this: 'future,
    {
        Box::pin(async { Ok(self.serve(request).await?) })
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
