//! Downloads, from servers that behave and servers that do not.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use opdock::fs::Location;
use opdock::fs::conformance::Suite;
use opdock_fixtures::Folder;
use opdock_fixtures::web::{Manner, Reply, Request, Server};

use crate::{assert_says, both, content, files, files_with};

/// Runs the conformance suite on a server that sends a folder's files in one way.
fn conforms(send: fn(&Request, &[u8]) -> Reply) {
    let folder = Folder::new();
    let root = folder.path().to_owned();
    let server = Server::start(move |request| {
        let decoded = Location::new(format!("file://{}", request.target));
        let path = root.join(decoded.as_path().unwrap().strip_prefix("/").unwrap());
        std::fs::read(path).map_or_else(|_| Reply::new(404, ""), |file| send(request, &file))
    });
    let report = Suite::new(&files_with(&[]), server.url("/"))
        .writing_through(folder.path())
        .run();
    assert!(
        report.is_success()
            && report
                .to_string()
                .ends_with("8 passed, 9 unsupported, 0 failed"),
        "{report}"
    );
}

#[test]
fn a_server_with_ranges_conforms() {
    conforms(|request, file| {
        Reply::range(
            request,
            file,
            &format!("{}-{:?}", file.len(), file.get(..8)),
        )
    });
}

#[test]
fn a_server_that_ignores_ranges_conforms() {
    conforms(|_, file| Reply::new(200, file).dated());
}

#[test]
fn a_server_that_gives_neither_length_nor_version_conforms() {
    conforms(|_, file| {
        Reply::new(200, file).sent(if file.is_empty() {
            Manner::Whole
        } else {
            Manner::Chunked
        })
    });
}

#[test]
fn a_whole_file_takes_two_requests_and_a_range_asks_for_little() {
    let server = Server::start(|request| Reply::range(request, &content(5_000_000), "v"));
    let files = files(&server, &[]);
    for uri in both(&server) {
        let before = server.requests().len();
        let mut reader = files.open(&uri).unwrap();
        assert!(std::io::copy(&mut reader, &mut std::io::sink()).unwrap() == 5_000_000);
        assert_eq!(
            reader.read_range(3_000_000..3_000_100).unwrap(),
            content(3_000_100)[3_000_000..]
        );
        let requests = server.requests();
        let ranges: Vec<_> = requests[before..]
            .iter()
            .map(|request| request.header("range").unwrap())
            .collect();
        assert_eq!(
            ranges,
            [
                "bytes=0-262143",
                "bytes=262144-4999999",
                "bytes=3000000-3262143"
            ]
        );
    }
}

#[test]
fn an_object_that_changes_between_two_ranges_is_an_error() {
    let changes: [fn(&Request) -> Reply; 4] = [
        |request| Reply::range(request, &content(4_000_000), "new"),
        |request| Reply::range(request, &content(4_000_001), "old"),
        |request| Reply::range(request, &content(10), "old"),
        |_| Reply::new(404, ""),
    ];
    for (change, scheme) in changes
        .into_iter()
        .flat_map(|change| [(change, 0), (change, 1)])
    {
        let server = Server::start(move |request| match request.index {
            0 => Reply::range(request, &content(4_000_000), "old"),
            _ => change(request),
        });
        let mut reader = files(&server, &[]).open(&both(&server)[scheme]).unwrap();
        reader.read_range(0..10).unwrap();
        let error = reader.read_range(3_000_000..3_000_010).unwrap_err();
        assert_says(
            &error,
            ErrorKind::StaleNetworkFileHandle,
            "it changed on the server",
        );
    }
}

#[test]
fn a_download_that_is_cut_once_resumes_with_or_without_ranges() {
    for (scheme, has_ranges) in [(0, true), (1, true), (0, false)] {
        let server = Server::start(move |request| {
            let file = content(200_000);
            let reply = if has_ranges {
                Reply::range(request, &file, "v")
            } else {
                Reply::new(200, file).dated()
            };
            reply.sent(if request.index == 0 {
                Manner::Cut
            } else {
                Manner::Whole
            })
        });
        assert!(files(&server, &[]).read(&both(&server)[scheme]).unwrap() == content(200_000));
        assert_eq!(
            server.requests()[1].header("range"),
            Some("bytes=100000-199999")
        );
    }
}

#[test]
fn a_resumed_download_never_joins_two_versions() {
    let server = Server::start(|request| match request.index {
        0 => Reply::range(request, &content(1000), "old").sent(Manner::Cut),
        _ => Reply::range(request, &[0; 1000], "new"),
    });
    assert_says(
        &files(&server, &[]).read("s3://bucket/file").unwrap_err(),
        ErrorKind::StaleNetworkFileHandle,
        "changed",
    );
}

#[test]
fn a_cut_or_a_stall_is_tried_a_bounded_number_of_times_and_named() {
    for (manner, timeout, kind, words) in [
        (Manner::Cut, "60", ErrorKind::ConnectionAborted, "was cut"),
        (
            Manner::Stalled,
            "0.2",
            ErrorKind::TimedOut,
            "stalled for 0.2 s (tried 3 times)",
        ),
        (
            Manner::Silent,
            "0.2",
            ErrorKind::TimedOut,
            "stalled for 0.2 s (tried 3 times)",
        ),
    ] {
        for scheme in 0..2 {
            let server = Server::start(move |request| {
                Reply::range(request, &content(1000), "v").sent(manner)
            });
            let error = files(&server, &[("timeout", timeout)])
                .read(&both(&server)[scheme])
                .unwrap_err();
            assert_says(&error, kind, words);
            // Ten answers each give half of what is left, and two more do not give the last byte.
            assert!(manner != Manner::Cut || server.requests().len() == 12);
        }
    }
}

#[test]
fn a_busy_server_is_asked_again_and_a_refusal_is_not() {
    for (status, requests, kind) in [
        (503, 2, ErrorKind::Other),
        (404, 1, ErrorKind::NotFound),
        (401, 1, ErrorKind::PermissionDenied),
    ] {
        for scheme in 0..2 {
            let server = Server::start(move |_| Reply::new(status, ""));
            let error = files(&server, &[("aws_max_attempts", "2")])
                .read(&both(&server)[scheme])
                .unwrap_err();
            assert_says(&error, kind, &format!("answered {status}"));
            assert_eq!(server.requests().len(), requests);
        }
    }
}

#[test]
fn a_reader_works_again_after_an_outage() {
    let is_down = Arc::new(AtomicBool::new(false));
    let seen = is_down.clone();
    let server = Server::start(move |request| match seen.load(Ordering::SeqCst) {
        true => Reply::new(500, ""),
        false => Reply::range(request, &content(400_000), "v"),
    });
    let mut reader = files_with(&[("aws_max_attempts", "1")])
        .open(server.url("/x"))
        .unwrap();
    is_down.store(true, Ordering::SeqCst);
    assert!(reader.read_range(0..400_000).is_err());
    is_down.store(false, Ordering::SeqCst);
    assert!(reader.read_range(0..400_000).unwrap() == content(400_000));
}

#[test]
fn a_server_that_sends_the_wrong_range_is_an_error() {
    // With 200, the part must not be taken for the whole file.
    for status in [206, 200] {
        let server = Server::start(move |_| {
            Reply::new(status, content(10))
                .header("content-range", "bytes 0-9/100")
                .dated()
        });
        let error = files_with(&[]).read(server.url("/x")).unwrap_err();
        assert_says(
            &error,
            ErrorKind::InvalidData,
            "sent the bytes 0..10 when asked for 10..100",
        );
    }
}

#[test]
fn https_to_a_server_without_tls_cannot_connect() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || drop(listener.accept()));
    let error = files_with(&[("aws_max_attempts", "1")])
        .read(format!("https://{address}/x"))
        .unwrap_err();
    assert_says(
        &error,
        ErrorKind::NotConnected,
        &format!("cannot connect to {address}"),
    );
}

#[test]
fn a_redirect_is_followed_without_the_first_servers_secrets() {
    let second = Server::start(|request| Reply::range(request, b"moved", "v"));
    let target = second.url("/there");
    let first = Server::start(move |_| Reply::new(302, "").header("location", &target));
    let uri = first
        .url("/here?sig=hunter2")
        .replace("://", "://me:hunter2@");
    assert_eq!(files_with(&[]).read(uri).unwrap(), b"moved");
    assert_eq!(first.requests()[0].target, "/here?sig=hunter2");
    assert!(first.requests()[0].header("authorization").is_some());
    assert_eq!(
        ["authorization", "referer"].map(|name| second.requests()[0].header(name).is_some()),
        [false; 2]
    );

    let circle = Server::start(|_| Reply::new(302, "").header("location", "/again?sig=hunter2"));
    let error = files_with(&[]).read(circle.url("/x")).unwrap_err();
    assert_says(&error, ErrorKind::Other, "redirected more than 10 times");
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[test]
fn a_compressed_answer_is_not_taken_for_the_file() {
    let read = |coding: &'static str| {
        let server = Server::start(move |_| {
            Reply::new(200, content(10))
                .header("content-encoding", coding)
                .dated()
        });
        files_with(&[]).read(server.url("/x"))
    };
    assert_says(
        &read("GZip").unwrap_err(),
        ErrorKind::InvalidData,
        "sent it GZip-encoded",
    );
    assert_eq!(read("identity").unwrap(), content(10));
}
