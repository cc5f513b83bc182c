//! Servers that ask for a pause or a token, cut every answer, or encode what they send.

use std::io::ErrorKind;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use opdock_fixtures::Folder;
use opdock_fixtures::web::{Manner, Reply, Server};

use crate::{assert_says, both, content, files, files_with};

/// It refuses with these headers until a second has passed since its first request.
fn busy(headers: &'static [(&str, &str)]) -> Server {
    let first = OnceLock::new();
    Server::start(
        move |request| match first.get_or_init(Instant::now).elapsed() {
            time if time < Duration::from_secs(1) => (headers.iter())
                .fold(Reply::new(429, ""), |it, (name, value)| {
                    it.header(name, value)
                }),
            _ => Reply::range(request, b"data", "v"),
        },
    )
}

#[test]
fn a_pause_that_a_server_asks_for_is_kept_in_reads_and_writes() {
    let seconds = &[("retry-after", "1")][..];
    let date = &[
        ("date", "Sat, 01 Jan 2000 00:00:00 GMT"),
        ("retry-after", "Sat, 01 Jan 2000 00:00:01 GMT"),
    ][..];
    let old_dates = &[
        ("date", "Saturday, 01-Jan-00 00:00:00 GMT"),
        ("retry-after", "Sat Jan  1 00:00:01 2000"),
    ][..];
    for (scheme, headers) in [(0, seconds), (1, date), (0, old_dates)] {
        let server = busy(headers);
        assert_eq!(
            files(&server, &[]).read(&both(&server)[scheme]).unwrap(),
            b"data"
        );
        assert_eq!(server.requests().len(), 2);
    }
    let server = busy(seconds);
    files(&server, &[])
        .write("s3://bucket/file", "data")
        .unwrap();
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_pause_beyond_the_limit_is_an_error_at_once() {
    for scheme in 0..2 {
        let server = busy(&[("retry-after", "3600")]);
        let error = files(&server, &[])
            .read(&both(&server)[scheme])
            .unwrap_err();
        assert_says(
            &error,
            ErrorKind::Other,
            "3600 s (Retry-After), above the limit of 60 s",
        );
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_download_goes_on_while_each_attempt_gains_something() {
    let server = Server::start(|request| {
        let manner = if request.index < 8 {
            Manner::Cut
        } else {
            Manner::Whole
        };
        Reply::range(request, &content(100_000), "v").sent(manner)
    });
    assert_eq!(
        files_with(&[]).read(server.url("/file")).unwrap(),
        content(100_000)
    );
    assert_eq!(server.requests().len(), 9);
}

#[test]
fn a_transfer_encoding_is_never_taken_for_the_file() {
    for coding in ["gzip", "Deflate", "unheard-of"] {
        let server = Server::start(move |request| {
            (Reply::range(request, b"packed", "v").header("transfer-encoding", coding))
                .sent(Manner::Chunked)
        });
        for uri in both(&server) {
            let error = files(&server, &[]).read(uri).unwrap_err();
            assert_says(&error, ErrorKind::InvalidData, "Transfer-Encoding");
        }
    }
}

#[test]
fn a_token_goes_only_to_its_own_server_and_into_no_message() {
    let store = Server::start(|request| match &*request.target {
        "/first" => Reply::new(302, "").header("location", "/second"),
        _ => Reply::range(request, b"data", "v"),
    });
    let elsewhere = store.url("/first");
    let hub =
        Server::start(
            move |request| match (request.header("authorization"), &*request.target) {
                (Some("Bearer hunter2=="), "/old") => {
                    Reply::new(307, "").header("location", "/new")
                }
                (Some("Bearer hunter2=="), "/new") => {
                    Reply::new(302, "").header("location", &elsewhere)
                }
                (given, _) => Reply::new(401, format!("<Message>{given:?} is wrong</Message>")),
            },
        );
    let files = files_with(&[(
        "http_token",
        &format!("other.example=x, {}=Bearer hunter2==", hub.url("")),
    )]);
    assert_eq!(files.read(hub.url("/old")).unwrap(), b"data");
    let seen = store.requests();
    assert!(seen.len() == 2 && seen.iter().all(|it| it.header("authorization").is_none()));

    let error = files.read(hub.url("/private")).unwrap_err();
    assert_says(
        &error,
        ErrorKind::PermissionDenied,
        "set http_token to http://127.0.0.1:",
    );
    assert!(!error.to_string().contains("hunter2"), "{error}");

    // A host with no scheme means https, so the token is not sent in the clear.
    let host = hub.url("").replace("http://", "");
    files_with(&[("http_token", &format!("{host}=hunter2=="))])
        .read(hub.url("/old"))
        .unwrap_err();
    assert_eq!(hub.requests().pop().unwrap().header("authorization"), None);
    let joined = [" ", ";", ":"].map(|mark| format!("{}=hunter2{mark}b.example=x", hub.url("")));
    for wrong in joined
        .iter()
        .map(|it| &**it)
        .chain(["hunter2", "hunter2=="])
    {
        let error = files_with(&[("http_token", wrong)])
            .read(hub.url("/old"))
            .unwrap_err();
        assert_says(&error, ErrorKind::InvalidInput, "must be HOST=TOKEN");
    }
}

#[test]
fn a_containers_token_is_sent_for_its_credentials_and_for_nothing_else() {
    let folder = Folder::new();
    folder.write("token", "from a file\r\n");
    let file = folder.path().join("token");
    let (text, file) = (
        ("aws_container_authorization_token", "from-text"),
        (
            "aws_container_authorization_token_file",
            file.to_str().unwrap(),
        ),
    );
    for (given, sent) in [
        (&[text][..], Some("from-text")),
        (&[text, file], Some("from a file")),
        (&[], None),
    ] {
        let server = Server::start(|request| match &*request.target {
            "/credentials" => Reply::new(
                200,
                r#"{"AccessKeyId": "task-id", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}"#,
            ),
            _ => Reply::range(request, b"data", "v"),
        });
        let (endpoint, source) = (server.url(""), server.url("/credentials"));
        let account = [
            ("aws_endpoint_url", &*endpoint),
            ("aws_container_credentials_full_uri", &source),
        ];
        assert_eq!(
            files_with(&[&account, given].concat())
                .read("s3://b/k")
                .unwrap(),
            b"data"
        );
        let [first, second] = &server.requests()[..] else {
            panic!("{:?}", server.requests());
        };
        assert_eq!(first.header("authorization"), sent);
        assert!(
            second
                .header("authorization")
                .unwrap()
                .contains("Credential=task-id/")
        );
    }
}

#[test]
fn credentials_that_fit_no_header_are_an_error_and_no_panic() {
    let server = Server::start(|_| {
        Reply::new(
            200,
            r#"{"AccessKeyId": "id", "SecretAccessKey": "s", "Token": "t\n", "Expiration": "2999-01-01T00:00:00Z"}"#,
        )
    });
    let (endpoint, source) = (server.url(""), server.url("/credentials"));
    let files = files_with(&[
        ("aws_endpoint_url", &endpoint),
        ("aws_container_credentials_full_uri", &source),
    ]);
    let error = files.read("s3://b/k").unwrap_err();
    assert_says(&error, ErrorKind::PermissionDenied, "a line break");
}

#[test]
fn an_upload_may_take_longer_than_the_timeout_to_leave_the_buffers() {
    // To the client, this is a server that reads its socket slowly.
    let server = Server::start(|_| {
        std::thread::sleep(Duration::from_millis(1500));
        Reply::new(200, "").header("etag", "\"v\"")
    });
    let files = files(&server, &[("timeout", "1"), ("aws_max_attempts", "1")]);
    files.write("s3://b/large", vec![0; 4 << 20]).unwrap();
    let error = files.write("s3://b/small", "data").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}
