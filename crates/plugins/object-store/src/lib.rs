//! `s3://`, `http://` and `https://`, as an opdock plugin.
//!
//! It has its own tokio threads, started on first use, and blocks only the thread that calls it.
//! It asks no cloud metadata service for credentials unless it is told to. `docs/filesystems.md`
//! lists its settings.

mod config;
mod download;
mod executor;
mod fault;
mod refusal;
mod s3;
mod tls;
mod tokens;
mod transport;
mod web;

// Only for the command line, which links this plugin in. The plugin ABI cannot cancel a write.
#[doc(hidden)]
pub use s3::upload::cancel_uploads;

opdock_plugin::plugin! {
    name: "object-store",
    description: "Files on S3 and on web servers",
    filesystems: [s3::S3, web::Http, web::Https],
}
