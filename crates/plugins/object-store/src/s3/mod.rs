//! `s3://BUCKET/KEY`. Every character of the key stands for itself.

mod account;
mod bucket;
pub(crate) mod upload;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use opdock_plugin::filesystem::{FileSystem, Metadata, Page, ReadFile, WriteFile};
use opdock_plugin::{Result, Settings, Status};

use self::bucket::{Bucket, Object};
use self::upload::Upload;
use crate::config::{Config, Patience};
use crate::download::{Download, WINDOW, first_answer};
use crate::executor::block_on;
use crate::fault::Fault;
use crate::tokens::Tokens;
use crate::transport::Transport;

/// The most that S3 gives.
const PAGE_KEYS: usize = 1000;

/// S3's limit.
const MAX_KEY_BYTES: usize = 1024;

pub(crate) struct S3 {
    builder: AmazonS3Builder,
    patience: Patience,
    is_anonymous: bool,
    advice: String,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
}

/// A URI's meaning.
struct Address<'a> {
    bucket: &'a str,
    /// Without a final `/`.
    path: Path,
    /// Whether the URI can only be a folder's.
    is_folder: bool,
}

impl<'a> Address<'a> {
    fn parse(uri: &'a str) -> Result<Self, Fault> {
        let invalid = |why| Fault::new(Status::INVALID_ARGUMENT, why);
        let rest = uri.strip_prefix("s3://").unwrap_or(uri);
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains(['@', ':']) {
            return Err(invalid("an s3 URI has no place for credentials or a server")
                .help("write s3://BUCKET/KEY, and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"));
        }
        if !is_label(bucket) {
            return Err(invalid("it has no valid bucket name").help("write s3://BUCKET/KEY"));
        }
        if key.len() > MAX_KEY_BYTES {
            return Err(invalid("its key is longer than 1024 bytes"));
        }
        let path = Path::parse(key).ok().filter(|_| !key.starts_with('/'));
        let path = path.ok_or_else(|| {
            invalid("its key has a part that is empty, `.` or `..`, or a control character")
        })?;
        Ok(Self {
            bucket,
            path,
            is_folder: key.is_empty() || key.ends_with('/'),
        })
    }

    fn prefix(&self) -> String {
        match self.path.as_ref() {
            "" => String::new(),
            key => format!("{key}/"),
        }
    }
}

/// Whether `text` can name a bucket or a region.
fn is_label(text: &str) -> bool {
    text.len() <= 255
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl S3 {
    async fn bucket(&self, name: &str) -> Result<Arc<Bucket>, Fault> {
        let buckets = || self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        let known = buckets().get(name).cloned();
        let bucket = match known {
            Some(bucket) => bucket,
            None => {
                let builder = self.builder.clone().with_bucket_name(name);
                let bucket = Arc::new(Bucket::new(
                    builder,
                    self.patience.attempts,
                    self.advice.clone(),
                )?);
                buckets()
                    .entry(name.to_owned())
                    .or_insert_with(|| bucket.clone());
                bucket
            }
        };
        if !self.is_anonymous {
            bucket.sign_in().await?;
        }
        Ok(bucket)
    }

    async fn object(&self, uri: &str) -> Result<Object, Fault> {
        let address = Address::parse(uri)?;
        if address.is_folder {
            return Err(Fault::new(
                Status::IS_A_FOLDER,
                "it names a folder, not a file",
            ));
        }
        Ok(Object {
            bucket: self.bucket(address.bucket).await?,
            path: address.path,
        })
    }
}

impl FileSystem for S3 {
    const SCHEME: &'static str = "s3";

    fn start(settings: &Settings) -> Result<Self> {
        let config = Config::new(settings)?;
        let builder = account::builder(&config)?;
        // No redirect is followed, as it would carry the session token to another server.
        let transport =
            block_on(async { Transport::new(&config, Tokens::for_container(&config)?) })?;
        let [id, secret] =
            ["aws_access_key_id", "aws_secret_access_key"].map(|key| config.name(key));
        Ok(Self {
            builder: builder.with_http_connector(transport),
            patience: config.patience,
            is_anonymous: config.flag("aws_skip_signature")? == Some(true),
            advice: format!(
                "check the credentials, such as {id} and {secret}, and that they allow this"
            ),
            buckets: Mutex::default(),
        })
    }

    fn open(&self, uri: &str) -> Result<(Box<dyn ReadFile>, Metadata)> {
        block_on::<_, Fault>(async {
            let object = self.object(uri).await?;
            let first = first_answer(&object, WINDOW, self.patience.attempts).await?;
            Ok(Download::start(object, first, self.patience.attempts))
        })
    }

    fn stat(&self, uri: &str) -> Result<Metadata> {
        block_on(async {
            let address = Address::parse(uri)?;
            let bucket = self.bucket(address.bucket).await?;
            let mut as_file = None;
            if !address.is_folder {
                match bucket.head(&address.path).await {
                    Err(fault) if fault.status == Status::NOT_FOUND => as_file = Some(fault),
                    result => return result,
                }
            }
            match (bucket.page(&address.prefix(), None, 1).await, as_file) {
                (Ok(Some(_)), _) => Ok(Metadata::folder()),
                // The right to list is not needed to learn that a file is missing.
                (Err(fault), Some(missing)) if fault.status == Status::PERMISSION_DENIED => {
                    Err(missing)
                }
                (Err(fault), _) => Err(fault),
                (Ok(None), _) => Err(not_found()),
            }
        })
    }

    fn create(&self, uri: &str) -> Result<Box<dyn WriteFile>> {
        Ok(Box::new(Upload::new(
            block_on(self.object(uri))?,
            self.patience.timeout,
        )))
    }

    fn list(&self, uri: &str, token: Option<&str>) -> Result<Page> {
        block_on(async {
            let address = Address::parse(uri)?;
            let bucket = self.bucket(address.bucket).await?;
            match bucket.page(&address.prefix(), token, PAGE_KEYS).await? {
                Some(page) => Ok(page),
                None if !address.is_folder && bucket.head(&address.path).await.is_ok() => Err(
                    Fault::new(Status::NOT_A_FOLDER, "it is a file, not a folder"),
                ),
                None => Err(not_found()),
            }
        })
    }

    fn delete(&self, uri: &str) -> Result<()> {
        block_on(async {
            let Object { bucket, path } = self.object(uri).await?;
            // S3 deletes a missing key without a word. The right to delete does not imply that to read.
            if let Err(fault) = bucket.head(&path).await
                && fault.status != Status::PERMISSION_DENIED
            {
                return Err(fault);
            }
            bucket
                .store
                .delete(&path)
                .await
                .map_err(|error| bucket.fault(error))
        })
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        block_on(async {
            if Address::parse(from)?.bucket != Address::parse(to)?.bucket {
                let fault = Fault::new(Status::CROSSES_STORES, "they are in different buckets");
                return Err(fault.help("copy the file, and then delete it"));
            }
            let (Object { bucket, path }, to) = (self.object(from).await?, self.object(to).await?);
            bucket.head(&path).await?;
            // It is a copy and then a delete, which would lose a file that is renamed to itself.
            if path == to.path {
                return Ok(());
            }
            bucket
                .store
                .rename(&path, &to.path)
                .await
                .map_err(|error| bucket.fault(error))
        })
    }
}

fn not_found() -> Fault {
    Fault::new(
        Status::NOT_FOUND,
        "it was not found: the bucket has no such file or folder",
    )
}
