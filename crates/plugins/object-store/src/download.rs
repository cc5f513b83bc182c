//! Ranged reads of one version of a remote file, with as few requests as the reads allow.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use opdock_plugin::filesystem::{Metadata, ReadFile};
use opdock_plugin::{Result, Status};

use crate::executor::block_on;
use crate::fault::Fault;

/// The least that a request asks for.
pub(crate) const WINDOW: u64 = 256 << 10;

/// Reading past this much costs about as much as a new request.
const MAX_SKIP: u64 = 1 << 20;

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A remote file.
pub(crate) trait Source: Send + 'static {
    /// One attempt. The server may send more or less than the range.
    async fn get(&self, range: Option<Range<u64>>) -> Result<Answer, Fault>;
}

pub(crate) struct Answer {
    pub(crate) version: Version,
    /// The part of the file that `body` holds, unless it holds all of it.
    pub(crate) part: Option<Range<u64>>,
    pub(crate) body: BoxStream<'static, Result<Bytes, Fault>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Version {
    pub(crate) size: Option<u64>,
    pub(crate) etag: Option<String>,
    pub(crate) modified: Option<SystemTime>,
}

impl Version {
    /// Whether another answer could be told to be of the same version.
    pub(crate) fn is_recognisable(&self) -> bool {
        self.size.is_some() && (self.etag.is_some() || self.modified.is_some())
    }

    pub(crate) fn metadata(&self, size: u64) -> Metadata {
        let metadata = Metadata::file(size).with_version(self.etag.clone().unwrap_or_default());
        self.modified
            .into_iter()
            .fold(metadata, Metadata::with_modified)
    }

    fn is_same(&self, later: &Self) -> bool {
        self.size == later.size
            && match (&self.etag, &later.etag) {
                // Mirrors of one file may agree on its tag and not on its time.
                (Some(tag), Some(later)) => tag == later,
                _ => self.modified.is_some() && self.modified == later.modified,
            }
    }
}

/// Counts failures, and waits between them.
pub(crate) struct Retries {
    attempts: u32,
    failures: u32,
}

impl Retries {
    pub(crate) fn new(attempts: u32) -> Self {
        Self {
            attempts,
            failures: 0,
        }
    }

    /// Returns when it is time to try again, or gives up.
    pub(crate) async fn after(&mut self, fault: Fault) -> Result<(), Fault> {
        self.failures += 1;
        if !fault.is_passing || self.failures >= self.attempts {
            return Err(fault.after(self.attempts));
        }
        opdock_plugin::logging::info!("trying again: {fault}");
        tokio::time::sleep((FIRST_PAUSE * (1 << (self.failures - 1))).min(LONGEST_PAUSE)).await;
        Ok(())
    }
}

/// Asks for the start of a file. Unlike HEAD, that works with a signed URL and explains a refusal.
pub(crate) async fn first_answer(
    source: &impl Source,
    bytes: u64,
    attempts: u32,
) -> Result<Answer, Fault> {
    let mut retries = Retries::new(attempts);
    let mut range = Some(0..bytes);
    loop {
        match source.get(range.clone()).await {
            // An empty file has no range.
            Err(fault) if fault.code == Some(416) && range.is_some() => range = None,
            Err(fault) => retries.after(fault).await?,
            answer => return answer,
        }
    }
}

pub(crate) struct Download<S> {
    source: S,
    version: Version,
    size: u64,
    response: Option<Response>,
    /// Where the last read ended.
    next: u64,
    attempts: u32,
}

/// What is left of an answer.
struct Response {
    body: BoxStream<'static, Result<Bytes, Fault>>,
    /// The start of `left`.
    chunk: Bytes,
    left: Range<u64>,
    /// The server sent the whole file, so another request would start from 0 again.
    is_whole: bool,
}

impl<S: Source> Download<S> {
    /// Goes on from an answer that gives the file's size.
    pub(crate) fn start(source: S, first: Answer, attempts: u32) -> (Box<dyn ReadFile>, Metadata) {
        let (version, size) = (first.version.clone(), first.version.size.unwrap_or(0));
        let metadata = version.metadata(size);
        let response = Some(Response::new(first, size));
        (
            Box::new(Self {
                source,
                version,
                size,
                response,
                next: 0,
                attempts,
            }),
            metadata,
        )
    }

    async fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize, Fault> {
        // Only failures with no byte gained between them add up.
        let mut retries = Retries::new(self.attempts);
        loop {
            match self.try_read(offset, buffer).await {
                Ok(count) => {
                    self.next = offset + count as u64;
                    return Ok(count);
                }
                Err(fault) => retries.after(fault).await?,
            }
        }
    }

    async fn try_read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize, Fault> {
        let mut response = match self
            .response
            .take()
            .filter(|response| response.reaches(offset))
        {
            Some(response) => response,
            None => self.request(offset, buffer.len() as u64).await?,
        };
        let count = response.read(offset, buffer).await?;
        self.response = Some(response);
        Ok(count)
    }

    async fn request(&self, offset: u64, wanted: u64) -> Result<Response, Fault> {
        // A reader that goes straight on will probably go on to the end.
        let is_sequential = offset == self.next;
        let end = if is_sequential {
            self.size
        } else {
            offset.saturating_add(wanted.max(WINDOW)).min(self.size)
        };
        let answer = match self.source.get(Some(offset..end)).await {
            Ok(answer) if self.version.is_same(&answer.version) => answer,
            Err(fault) if fault.status != Status::NOT_FOUND && fault.code != Some(416) => {
                return Err(fault);
            }
            _ => return Err(Fault::changed()),
        };
        let response = Response::new(answer, self.size);
        if !response.left.contains(&offset) {
            let message = format!(
                "the server sent the bytes {:?} when asked for {:?}",
                response.left,
                offset..end
            );
            return Err(Fault::new(Status::INVALID_DATA, message));
        }
        Ok(response)
    }
}

impl<S: Source> ReadFile for Download<S> {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        block_on(self.read(offset, buffer))
    }
}

impl Response {
    fn new(answer: Answer, size: u64) -> Self {
        Self {
            body: answer.body,
            chunk: Bytes::new(),
            is_whole: answer.part.is_none(),
            left: answer.part.unwrap_or(0..size),
        }
    }

    fn reaches(&self, offset: u64) -> bool {
        self.left.contains(&offset) && (self.is_whole || offset - self.left.start <= MAX_SKIP)
    }

    /// `offset` is in `left`.
    async fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize, Fault> {
        loop {
            let skipped = (offset - self.left.start).min(self.chunk.len() as u64);
            self.chunk.advance(skipped as usize);
            self.left.start += skipped;
            if !self.chunk.is_empty() {
                let count = self.chunk.len().min(buffer.len());
                self.chunk.copy_to_slice(&mut buffer[..count]);
                self.left.start += count as u64;
                return Ok(count);
            }
            let missing = self.left.end - self.left.start;
            self.chunk = self.body.try_next().await?.ok_or_else(|| {
                Fault::passing(
                    Status::DISCONNECTED,
                    format_args!("the connection was cut {missing} bytes early"),
                )
            })?;
            if self.chunk.len() as u64 > missing {
                return Err(Fault::new(
                    Status::INVALID_DATA,
                    "the server sent more bytes than it said it would",
                ));
            }
        }
    }
}
