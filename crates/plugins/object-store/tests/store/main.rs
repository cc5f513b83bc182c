//! The plugin in a host, against servers on loopback. It is never let read the environment here.
#![allow(unsafe_code, reason = "loads the shared library")]

mod hosts;
mod reading;
mod s3;
mod servers;
mod settings;

use opdock::fs::FileSystems;
use opdock::{AddOptions, Runtime};
use opdock_fixtures::web::Server;

fn options(options: &[(&str, &str)]) -> AddOptions {
    options
        .iter()
        .fold(AddOptions::new(), |all, &(key, value)| {
            all.option(key, value)
        })
}

fn bare() -> Runtime {
    Runtime::builder().built_ins(false).build().unwrap()
}

fn files_with(given: &[(&str, &str)]) -> FileSystems {
    let runtime = bare();
    runtime
        .link_with(opdock_plugin_object_store::PLUGIN, &options(given))
        .unwrap();
    runtime.filesystems().clone()
}

/// With `server` as S3, and dummy credentials.
fn files(server: &Server, more: &[(&str, &str)]) -> FileSystems {
    let endpoint = server.url("");
    let account = [
        ("aws_endpoint_url", &*endpoint),
        ("aws_access_key_id", "dummy-id"),
        ("aws_secret_access_key", "dummy-secret"),
    ];
    files_with(&[&account, more].concat())
}

/// The file `/bucket/file` on `server`, by each scheme.
fn both(server: &Server) -> [String; 2] {
    [server.url("/bucket/file"), "s3://bucket/file".to_owned()]
}

fn content(len: usize) -> Vec<u8> {
    (0..len as u32)
        .map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8)
        .collect()
}

#[track_caller]
fn assert_says(error: &opdock::fs::Error, kind: std::io::ErrorKind, words: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
}
