//! Requests to one bucket.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{
    BackoffConfig, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use opdock_plugin::Status;
use opdock_plugin::filesystem::{Metadata, Page};

use crate::download::{Answer, FIRST_PAUSE, LONGEST_PAUSE, Source, Version};
use crate::fault::Fault;

pub(super) struct Bucket {
    pub(super) store: AmazonS3,
    /// It never retries, as a download does that itself and checks the version each time.
    reads: AmazonS3,
    attempts: u32,
    /// What to do when the server refuses.
    advice: String,
}

impl Bucket {
    pub(super) fn new(
        builder: AmazonS3Builder,
        attempts: u32,
        advice: String,
    ) -> Result<Self, Fault> {
        let retry = |attempts: u32| RetryConfig {
            backoff: BackoffConfig {
                init_backoff: FIRST_PAUSE,
                max_backoff: LONGEST_PAUSE,
                base: 2.0,
            },
            max_retries: attempts as usize - 1,
            // It counts from the first attempt, which on a slow link may take any time.
            retry_timeout: Duration::MAX,
        };
        let store = builder.clone().with_retry(retry(attempts)).build()?;
        let reads = builder
            .with_retry(retry(1))
            .with_credentials(store.credentials().clone())
            .build()?;
        Ok(Self {
            store,
            reads,
            attempts,
            advice,
        })
    }

    /// Fetches or renews temporary credentials, so that a failure there is not blamed on a file.
    pub(super) async fn sign_in(&self) -> Result<(), Fault> {
        let result = self.store.credentials().get_credential().await;
        let fault = |error| {
            self.fault(error)
                .within(Status::PERMISSION_DENIED, "cannot get S3 credentials")
        };
        let found = result.map_err(fault)?;
        // `object_store` panics on a value that does not fit in a header.
        let mut texts = std::iter::once(&found.key_id).chain(&found.token);
        match texts.all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
            true => Ok(()),
            false => Err(Fault::new(
                Status::PERMISSION_DENIED,
                "cannot get S3 credentials: the service gave a key or a token with a space, a line break or a character that is not ASCII",
            )),
        }
    }

    /// For an error of `store`, which has used up its attempts.
    pub(super) fn fault(&self, error: object_store::Error) -> Fault {
        self.advise(error.into()).after(self.attempts)
    }

    fn advise(&self, fault: Fault) -> Fault {
        if fault.status == Status::PERMISSION_DENIED {
            fault.help(&self.advice)
        } else {
            fault
        }
    }

    pub(super) async fn head(&self, path: &Path) -> Result<Metadata, Fault> {
        let meta = self
            .store
            .head(path)
            .await
            .map_err(|error| self.fault(error))?;
        Ok(version(&meta).metadata(meta.size))
    }

    /// `None` if no key starts with `prefix`, which is empty or ends in `/`.
    pub(super) async fn page(
        &self,
        prefix: &str,
        token: Option<&str>,
        max_keys: usize,
    ) -> Result<Option<Page>, Fault> {
        let options = PaginatedListOptions {
            delimiter: Some("/".into()),
            max_keys: Some(max_keys),
            page_token: token.map(str::to_owned),
            ..PaginatedListOptions::default()
        };
        let page = self
            .store
            .list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options)
            .await;
        let page = page.map_err(|error| self.fault(error))?;
        let next = page.page_token.filter(|token| !token.is_empty());
        let files = page
            .result
            .objects
            .iter()
            .map(|meta| (&meta.location, version(meta).metadata(meta.size)));
        let folders = page
            .result
            .common_prefixes
            .iter()
            .map(|path| (path, Metadata::folder()));
        let found: Vec<_> = files.chain(folders).collect();
        if found.is_empty() && next.is_none() && token.is_none() && !prefix.is_empty() {
            return Ok(None);
        }
        // An object that only marks the folder has no name inside it.
        let named = |(path, metadata): (&Path, _)| {
            let name = path
                .as_ref()
                .strip_prefix(prefix)
                .filter(|name| !name.is_empty())?;
            Some((name.to_owned(), metadata))
        };
        Ok(Some(Page::new(
            found.into_iter().filter_map(named).collect(),
            next,
        )))
    }
}

fn version(meta: &ObjectMeta) -> Version {
    Version {
        size: Some(meta.size),
        etag: meta.e_tag.clone(),
        modified: Some(meta.last_modified.into()),
    }
}

pub(super) struct Object {
    pub(super) bucket: Arc<Bucket>,
    pub(super) path: Path,
}

impl Source for Object {
    async fn get(&self, range: Option<Range<u64>>) -> Result<Answer, Fault> {
        let options = GetOptions {
            range: range.map(Into::into),
            ..GetOptions::default()
        };
        let result = self.bucket.reads.get_opts(&self.path, options).await;
        let result = result.map_err(|error| self.bucket.advise(error.into()))?;
        Ok(Answer {
            version: version(&result.meta),
            part: Some(result.range.clone()),
            body: result.into_stream().map_err(Fault::from).boxed(),
        })
    }
}
