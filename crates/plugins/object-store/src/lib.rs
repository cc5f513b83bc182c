//! `s3://`, `http://` and `https://` for opdock.
