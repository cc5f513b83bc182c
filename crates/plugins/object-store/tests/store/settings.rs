//! Credentials and options. Every address here, the metadata service's too, is a server on loopback.

use std::io::ErrorKind;

use opdock::fs::FileSystems;
use opdock_fixtures::web::{Reply, Server};

use crate::{assert_says, files, files_with};

/// Both S3 and a metadata service.
fn cloud() -> Server {
    Server::start(|request| match &*request.target {
        "/latest/api/token" => Reply::new(200, "session"),
        "/latest/meta-data/iam/security-credentials/" => Reply::new(200, "role"),
        "/latest/meta-data/iam/security-credentials/role" => Reply::new(
            200,
            r#"{"AccessKeyId": "role-id", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}"#,
        ),
        _ => Reply::range(request, b"data", "v"),
    })
}

fn without_keys(server: &Server, more: &[(&str, &str)]) -> FileSystems {
    let url = server.url("");
    files_with(
        &[
            &[
                ("aws_endpoint_url", &*url),
                ("aws_metadata_endpoint", &*url),
            ],
            more,
        ]
        .concat(),
    )
}

#[test]
fn without_credentials_nothing_is_asked_and_the_error_names_the_choices() {
    let server = cloud();
    for half in [
        &[][..],
        &[("aws_access_key_id", "")],
        &[("aws_role_arn", "r")],
        &[("instance_credentials", "false")],
    ] {
        let error = without_keys(&server, half).read("s3://b/k").unwrap_err();
        for words in [
            "no S3 credentials",
            "aws_secret_access_key",
            "aws_skip_signature=true",
            "instance_credentials=true",
        ] {
            assert_says(&error, ErrorKind::PermissionDenied, words);
        }
    }
    let error = without_keys(&server, &[("aws_access_key_id", "id")])
        .read("s3://b/k")
        .unwrap_err();
    assert_says(
        &error,
        ErrorKind::PermissionDenied,
        "but aws_secret_access_key is not",
    );
    assert!(server.requests().is_empty());
}

#[test]
fn a_public_bucket_needs_no_credentials() {
    let server = cloud();
    assert_eq!(
        without_keys(&server, &[("aws_skip_signature", "true")])
            .read("s3://b/k")
            .unwrap(),
        b"data"
    );
    assert!(matches!(&server.requests()[..], [only] if only.header("authorization").is_none()));
}

#[test]
fn the_metadata_service_is_asked_on_request() {
    let server = cloud();
    assert_eq!(
        without_keys(&server, &[("instance_credentials", "true")])
            .read("s3://b/k")
            .unwrap(),
        b"data"
    );
    let requests = server.requests();
    assert_eq!(requests.len(), 4);
    assert!(
        requests[3]
            .header("authorization")
            .unwrap()
            .contains("Credential=role-id/")
    );
}

#[test]
fn a_metadata_service_without_a_role_is_not_a_missing_file() {
    let server = Server::start(|_| Reply::new(404, ""));
    let error = without_keys(&server, &[("instance_credentials", "true")])
        .read("s3://b/k")
        .unwrap_err();
    assert_says(
        &error,
        ErrorKind::PermissionDenied,
        "cannot get S3 credentials",
    );
}

#[test]
fn two_hosts_in_one_process_keep_their_own_credentials() {
    let server = cloud();
    let hosts = ["first", "second"].map(|id| (id, files(&server, &[("aws_access_key_id", id)])));
    for (id, files) in hosts.iter().chain(&hosts) {
        files.read("s3://b/k").unwrap();
        assert!(
            server
                .requests()
                .pop()
                .unwrap()
                .header("authorization")
                .unwrap()
                .contains(id)
        );
    }
}

#[test]
fn a_wrong_setting_is_named_and_its_value_is_not() {
    let server = cloud();
    for (key, value) in [
        ("timeout", "hunter2"),
        ("timeout", "-1"),
        ("timeout", "inf"),
        ("aws_max_attempts", "0"),
        ("aws_endpoint_url", "127.0.0.1:1"),
        ("aws_endpoint_url", "http://me:hunter2@127.0.0.1:1"),
        ("aws_region", "a/b"),
        ("aws_session_token", "hunter2\n"),
        ("aws_skip_signature", "hunter2"),
        ("aws_allow_http", "false"),
        ("aws_ca_bundle", "missing.pem"),
        ("aws_secret_key", "hunter2"),
    ] {
        let error = files(&server, &[(key, value)])
            .read("s3://b/k")
            .unwrap_err();
        assert_says(&error, ErrorKind::InvalidInput, key);
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
    assert!(server.requests().is_empty());
}
