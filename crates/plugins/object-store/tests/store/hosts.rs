//! The plugin in hosts that are async, that fork, or that load it as a library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

use opdock::State;
use opdock::fs::FileSystems;
use opdock_fixtures::web::{Reply, Server};

use crate::{bare, both, content, files, options};

fn server() -> Server {
    Server::start(|request| Reply::range(request, &content(600_000), "v"))
}

fn works_in_tokio(server: &Server, make: impl Fn() -> FileSystems + Send + Sync) {
    use tokio::runtime::Builder;
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        // With no I/O driver and no timer, which the plugin must not need.
        let runtime = builder.build().unwrap();
        let (files, uris) = (make(), both(server));
        let task = runtime.spawn(async move {
            // Enough waits to use up the budget that tokio gives a task between two yields.
            for uri in uris.iter().cycle().take(40) {
                assert_eq!(files.read(uri).unwrap().len(), 600_000);
            }
            files.write(&uris[1], "x").unwrap();
        });
        runtime.block_on(task).unwrap();
    }
}

#[test]
fn it_works_inside_the_hosts_tokio_runtime() {
    let server = server();
    works_in_tokio(&server, || files(&server, &[]));
}

#[test]
fn it_leaves_the_choice_of_a_crypto_provider_to_the_host() {
    let server = server();
    files(&server, &[]).read("s3://bucket/file").unwrap();
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[test]
fn the_shared_library_loads_on_first_use_and_works_in_tokio_too() {
    // Cargo has built it beside this test, with the rlib.
    let name = format!("{DLL_PREFIX}opdock_plugin_object_store{DLL_SUFFIX}");
    let library = std::env::current_exe().unwrap().with_file_name(name);
    let server = server();
    let options = options(&[
        ("aws_endpoint_url", &server.url("")),
        ("aws_access_key_id", "i"),
        ("aws_secret_access_key", "s"),
    ]);
    works_in_tokio(&server, || {
        let runtime = bare();
        // SAFETY: it is this crate.
        let module = unsafe { runtime.add_with(&library, &options) }.unwrap();
        assert!(matches!(module.state(), State::Discovered));
        runtime.filesystems().clone()
    });
}

#[cfg(unix)]
#[test]
fn a_forked_child_gets_an_error_that_says_so_and_the_parent_goes_on() {
    let server = server();
    let (files, [http, s3]) = (files(&server, &[]), both(&server));
    let mut inherited = Some((files.open(&s3).unwrap(), files));
    opdock_fixtures::in_fork(|| {
        let (mut reader, files) = inherited.take().unwrap();
        let errors = [
            files.read(&s3).err(),
            files.read(&http).err(),
            reader.read_range(0..1).err(),
        ];
        for error in errors {
            assert!(error.unwrap().to_string().contains("forked"));
        }
    })
    .unwrap();
    let (mut reader, _files) = inherited.unwrap();
    assert!(reader.read_range(0..600_000).unwrap() == content(600_000));
}
