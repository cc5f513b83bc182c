//! What S3 has beyond reading. A real server is in the command line's `interop_s3`.

use std::io::ErrorKind;

use opdock_fixtures::web::{Manner, Reply, Request, Server};

use crate::{assert_says, files};

const STARTED: &str =
    "<InitiateMultipartUploadResult><UploadId>u1</UploadId></InitiateMultipartUploadResult>";

fn summary(server: &Server) -> Vec<String> {
    server
        .requests()
        .iter()
        .map(|Request { method, target, .. }| format!("{method} {target}"))
        .collect()
}

#[test]
fn a_key_is_literal() {
    let server = Server::start(|_| Reply::new(200, "").header("etag", "e"));
    files(&server, &[])
        .write("S3://bucket/a b/%20?é", "x")
        .unwrap();
    assert_eq!(summary(&server), ["PUT /bucket/a%20b/%2520%3F%C3%A9"]);
}

#[test]
fn a_uri_that_names_no_object_is_refused_before_any_request() {
    let server = Server::start(|_| Reply::new(500, ""));
    let files = files(&server, &[]);
    let long = format!("s3://b/{}", "k".repeat(1025));
    for uri in [
        "s3://",
        "s3:///k",
        "s3://a b/k",
        "s3://../k",
        "s3://b//k",
        "s3://b/x/../k",
        "s3://b/\n",
        "s3://i:s@b/k",
        &long,
    ] {
        assert_eq!(
            files.read(uri).unwrap_err().kind(),
            ErrorKind::InvalidInput,
            "{uri}"
        );
    }
    for uri in ["s3://b", "s3://b/k/"] {
        assert_eq!(
            files.write(uri, "x").unwrap_err().kind(),
            ErrorKind::IsADirectory,
            "{uri}"
        );
    }
    assert_eq!(
        files.rename("s3://a/k", "s3://b/k").unwrap_err().kind(),
        ErrorKind::CrossesDevices
    );
    assert!(server.requests().is_empty());
}

#[test]
fn an_upload_whose_part_fails_is_discarded_and_never_completed() {
    for (manner, timeout, kind) in [
        (Manner::Whole, "60", ErrorKind::StorageFull),
        (Manner::Silent, "0.5", ErrorKind::TimedOut),
    ] {
        let server = Server::start(move |request| match &*request.method {
            "POST" => Reply::new(200, STARTED),
            "PUT" => Reply::new(507, "").sent(manner),
            _ => Reply::new(204, ""),
        });
        let files = files(
            &server,
            &[
                ("timeout", timeout),
                ("aws_max_attempts", "1"),
                ("aws_unsigned_payload", "true"),
            ],
        );
        assert_eq!(
            files
                .write("s3://bucket/big", vec![0; 9 << 20])
                .unwrap_err()
                .kind(),
            kind
        );
        let mut requests = summary(&server);
        requests.retain(|request| !request.starts_with("PUT"));
        assert_eq!(
            requests,
            [
                "POST /bucket/big?uploads=",
                "DELETE /bucket/big?uploadId=u1"
            ]
        );
    }
}

#[test]
fn a_listing_follows_tokens_and_leaves_out_the_folders_own_marker() {
    let object = |key| {
        format!(
            "<Contents><Key>{key}</Key><Size>3</Size><LastModified>2000-01-01T00:00:00Z</LastModified></Contents>"
        )
    };
    let server = Server::start(move |request| {
        let page = if request.target.contains("continuation-token=t1") {
            "<CommonPrefixes><Prefix>d/sub/</Prefix></CommonPrefixes>".to_owned()
        } else {
            object("d/") + &object("d/a") + "<NextContinuationToken>t1</NextContinuationToken>"
        };
        Reply::new(200, format!("<ListBucketResult>{page}</ListBucketResult>"))
    });
    let entries = files(&server, &[])
        .list("s3://bucket/d")
        .unwrap()
        .map(Result::unwrap);
    let entries: Vec<_> = entries
        .map(|entry| (entry.name().to_owned(), entry.metadata().is_folder()))
        .collect();
    assert_eq!(entries, [("a".into(), false), ("sub".into(), true)]);
}

#[test]
fn a_refusal_gives_its_code_and_none_of_the_request() {
    let server = Server::start(|request| {
        let echo = format!(
            "{:?}",
            [
                request.header("authorization"),
                request.header("x-amz-security-token")
            ]
        );
        let error = format!(
            "<Error><Code>SignatureDoesNotMatch</Code><Message>{echo}</Message><Token>{echo}</Token></Error>"
        );
        Reply::new(403, error)
    });
    let files = files(&server, &[("aws_session_token", "dummy-token")]);
    let errors = [
        files.read("s3://b/k").unwrap_err(),
        files.write("s3://b/k", "").unwrap_err(),
        files.list("s3://b").unwrap_err(),
    ];
    for error in errors {
        assert_says(
            &error,
            ErrorKind::PermissionDenied,
            "403 Forbidden (SignatureDoesNotMatch",
        );
        assert!(!format!("{error:?}").contains("dummy"), "{error:?}");
    }
}

#[test]
fn a_bucket_in_another_region_says_which() {
    let server = Server::start(|_| Reply::new(301, "").header("x-amz-bucket-region", "eu-west-1"));
    assert_says(
        &files(&server, &[]).read("s3://b/k").unwrap_err(),
        ErrorKind::Other,
        "the bucket is in eu-west-1",
    );
}

#[test]
fn a_web_page_is_not_an_empty_bucket() {
    let page = "<html><body>Sign in</body></html>";
    let server = Server::start(move |_| Reply::new(200, page).header("content-type", "text/html"));
    let error = files(&server, &[])
        .list("s3://bucket")
        .map(drop)
        .unwrap_err();
    assert_says(
        &error,
        ErrorKind::InvalidData,
        "sent a web page, not a listing",
    );
}
