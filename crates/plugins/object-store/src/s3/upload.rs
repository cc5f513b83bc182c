//! Writing an object: at once if it is small, and otherwise in parts, several at a time.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use object_store::{MultipartUpload, ObjectStoreExt};
use opdock_plugin::filesystem::WriteFile;
use opdock_plugin::logging::warn;
use opdock_plugin::{Result, Status};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::bucket::Object;
use crate::executor::block_on;
use crate::fault::Fault;

const PART_BYTES: usize = 8 << 20;

/// The most memory that parts on their way take, unless one part is larger.
const IN_FLIGHT_BYTES: usize = 64 << 20;

/// S3's limit.
const MAX_PARTS: usize = 10_000;

/// After 5,000 parts, or 42 GB, the size doubles every 500, so that 10,000 hold over 5 TB.
fn part_bytes(index: usize) -> usize {
    PART_BYTES << (index.saturating_sub(4500) / 500).min(9)
}

/// It has no permits, so it ends a wait only by being closed.
static CANCELLED: Semaphore = Semaphore::const_new(0);

/// Makes every upload of the process fail at once and for good, so that its parts are discarded.
/// Otherwise a write on a slow link keeps its caller until a whole part has been sent.
pub fn cancel_uploads() {
    CANCELLED.close();
}

async fn unless_cancelled(work: impl Future<Output = Result<(), Fault>>) -> Result<(), Fault> {
    match select(pin!(CANCELLED.acquire()), pin!(work)).await {
        Either::Left(_) => Err(Fault::new(Status::DISCONNECTED, "the process is ending")),
        Either::Right((result, _)) => result,
    }
}

pub(super) struct Upload {
    object: Object,
    /// How long to wait for the server to discard the parts.
    timeout: Duration,
    buffer: Vec<u8>,
    /// Set from the first part until the commit succeeds.
    multipart: Option<Box<dyn MultipartUpload>>,
    parts: usize,
    running: JoinSet<object_store::Result<()>>,
}

impl Upload {
    pub(super) fn new(object: Object, timeout: Duration) -> Self {
        Self {
            object,
            timeout,
            buffer: Vec::new(),
            multipart: None,
            parts: 0,
            running: JoinSet::new(),
        }
    }

    async fn append(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let size = part_bytes(self.parts);
            if self.buffer.len() == size {
                self.send_part().await?;
                self.buffer.reserve_exact(part_bytes(self.parts));
                continue;
            }
            let (now, later) = bytes.split_at(bytes.len().min(size - self.buffer.len()));
            if self.buffer.len() + now.len() > self.buffer.capacity().max(size / 2) {
                self.buffer.reserve_exact(size - self.buffer.len());
            }
            self.buffer.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    async fn send_part(&mut self) -> Result<(), Fault> {
        if self.parts == MAX_PARTS {
            return Err(Fault::new(
                Status::STORAGE_FULL,
                "it is larger than an S3 object can be",
            ));
        }
        self.wait_until(IN_FLIGHT_BYTES.saturating_sub(1) / part_bytes(self.parts))
            .await?;
        let Object { bucket, path } = &self.object;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => none.insert(
                bucket
                    .store
                    .put_multipart(path)
                    .await
                    .map_err(|error| bucket.fault(error))?,
            ),
        };
        self.running
            .spawn(multipart.put_part(std::mem::take(&mut self.buffer).into()));
        self.parts += 1;
        Ok(())
    }

    /// Waits until at most `running` parts are on their way.
    async fn wait_until(&mut self, running: usize) -> Result<(), Fault> {
        while self.running.len() > running
            && let Some(joined) = self.running.join_next().await
        {
            let sent = joined.map_err(|error| Fault::new(Status::PANICKED, error))?;
            sent.map_err(|error| self.object.bucket.fault(error))?;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<(), Fault> {
        if self.multipart.is_some() {
            self.send_part().await?;
            self.wait_until(0).await?;
        }
        let Object { bucket, path } = &self.object;
        let result = match &mut self.multipart {
            Some(multipart) => multipart.complete().await,
            None => {
                bucket
                    .store
                    .put(path, std::mem::take(&mut self.buffer).into())
                    .await
            }
        };
        result.map_err(|error| bucket.fault(error))?;
        self.multipart = None;
        Ok(())
    }
}

impl WriteFile for Upload {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        block_on(unless_cancelled(self.append(bytes)))
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        block_on(unless_cancelled(self.finish()))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut multipart) = self.multipart.take() else {
            return;
        };
        let discarded = block_on(async {
            self.running.shutdown().await;
            match tokio::time::timeout(self.timeout, multipart.abort()).await {
                Ok(result) => result.map_err(Fault::from),
                Err(_) => Err(Fault::new(Status::TIMED_OUT, "timed out")),
            }
        });
        if let Err(error) = discarded {
            warn!(
                "the hidden parts of an unfinished upload may still take space in the bucket: {error}"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_stay_within_the_limits_of_s3_and_hold_its_largest_object() {
        assert_eq!(part_bytes(4999), PART_BYTES);
        assert!(part_bytes(MAX_PARTS - 1) <= 5 << 30);
        assert!((0..MAX_PARTS).map(part_bytes).sum::<usize>() > 5_000_000_000_000);
    }
}
