//! `opdock fs`, and URIs as models and tensors. S3 is a mock on loopback, with dummy credentials.

use std::fs;
use std::process::Command;

use opdock_fixtures::web::{Manner, Reply, Request, Server};
use opdock_fixtures::{Folder, c_filesystem, onnx};

use crate::driver::{Run, opdock};

/// With none of the developer's credentials or proxies.
fn command(folder: &Folder, line: &str) -> Command {
    let mut command = opdock();
    command
        .env_clear()
        .current_dir(folder.path())
        .args(line.split(' '));
    command
}

fn with_s3(server: &Server, folder: &Folder, line: &str) -> Command {
    let mut command = command(folder, line);
    command.envs([
        ("AWS_ENDPOINT_URL", server.url("")),
        ("AWS_METADATA_ENDPOINT", server.url("")),
    ]);
    command.envs([
        ("AWS_ACCESS_KEY_ID", "dummy-id"),
        ("AWS_SECRET_ACCESS_KEY", "dummy-secret"),
    ]);
    command
}

/// Serves a folder, and ignores ranges and queries.
fn serve(folder: &Folder) -> Server {
    let root = folder.path().to_owned();
    Server::start(move |request| {
        let path = request.target[1..]
            .split('?')
            .next()
            .unwrap()
            .replace("%20", " ");
        match fs::read(root.join(path)) {
            Ok(file) => Reply::range(
                &Request {
                    headers: Vec::new(),
                    ..request.clone()
                },
                &file,
                "v",
            ),
            Err(_) => Reply::new(404, ""),
        }
    })
}

fn tree() -> Folder {
    let folder = Folder::new();
    fs::create_dir_all(folder.path().join("d/sub")).unwrap();
    for name in ["d/b", "d/a%é", "d/sub/c"] {
        folder.write(name, name);
    }
    folder
}

#[test]
fn ls_lists_folders_and_files_in_order() {
    let folder = tree();
    let ls = |line| command(&folder, line).succeeds();
    assert_eq!(ls("fs ls d").stdout, "a%é\nb\nsub/\n");
    assert_eq!(ls("fs ls -r d").stdout, "a%é\nb\nsub/\nsub/c\n");
    assert_eq!(ls("fs ls d/b d/sub").stdout, "d/b\nd/sub/c\n");
    assert!(ls("fs ls -l d/b").stdout.trim_start().starts_with("3  20"));
    let entry = &ls("fs ls --json d/sub").json()["entries"][0];
    assert_eq!((&entry["name"], &entry["size"]), (&"c".into(), &7.into()));

    let partly = command(&folder, "fs ls missing d/sub").fails();
    assert!(partly.stderr.contains("cannot list missing") && partly.stdout == "d/sub/c\n");
}

#[test]
fn cat_joins_files_and_stops_at_a_missing_one() {
    let folder = tree();
    let server = serve(&folder);
    let line = format!("fs cat d/b {}", server.url("/d/sub/c"));
    assert_eq!(command(&folder, &line).succeeds().stdout, "d/bd/sub/c");
    assert_eq!(
        command(&folder, "fs cat d/b missing d/b").fails().stdout,
        "d/b"
    );
}

#[test]
fn cp_copies_to_a_name_into_a_folder_or_recursively() {
    let folder = tree();
    for line in [
        "fs cp d/b x",
        "fs cp d/b new/",
        "fs cp d/sub/c new",
        "fs cp d/b d/sub/c two",
        "fs cp -r d d/again",
    ] {
        let printed = command(&folder, line).succeeds();
        assert_eq!(printed.stdout + &printed.stderr, "");
    }
    for (copy, original) in [
        ("x", "d/b"),
        ("new/b", "d/b"),
        ("new/c", "d/sub/c"),
        ("two/c", "d/sub/c"),
        ("d/again/sub/c", "d/sub/c"),
    ] {
        assert_eq!(
            fs::read_to_string(folder.path().join(copy)).unwrap(),
            original
        );
    }
    assert!(
        command(&folder, "fs cp d y")
            .fails()
            .stderr
            .contains("--recursive")
    );
    assert!(
        command(&folder, "fs cp d/b new/b z")
            .fails()
            .stderr
            .contains("two files would be copied to z/b")
    );
}

#[test]
fn a_failed_download_names_its_cause_and_leaves_the_destination_as_it_was() {
    let denied = "<Error><Code>SignatureDoesNotMatch</Code></Error>";
    let half = |manner| {
        Reply::new(206, vec![7; 200_000])
            .header("content-range", "bytes 0-199999/200000")
            .sent(manner)
    };
    for (reply, timeout, cause) in [
        (Reply::new(404, ""), "60", "answered 404 Not Found"),
        (
            Reply::new(403, denied),
            "60",
            "answered 403 Forbidden (SignatureDoesNotMatch)",
        ),
        (half(Manner::Silent), "0.2", "stalled for 0.2 s"),
        (half(Manner::Stalled), "0.2", "stalled for 0.2 s"),
        (half(Manner::Cut), "60", "was cut"),
    ] {
        let server = Server::start(move |_| reply.clone().header("etag", "v").dated());
        let folder = Folder::new();
        let old = folder.write("old", "as it was");
        for (from, to) in [(server.url("/x"), "new"), ("s3://b/x".to_owned(), "old")] {
            let mut command = with_s3(&server, &folder, &format!("fs cp {from} {to}"));
            let stderr = command
                .envs([("OPDOCK_FS_TIMEOUT", timeout), ("AWS_MAX_ATTEMPTS", "1")])
                .fails()
                .stderr;
            print!("{stderr}");
            assert!(stderr.contains(cause) && stderr.contains(&from));
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert_eq!(fs::read(old).unwrap(), b"as it was");
    }
}

#[test]
fn without_credentials_the_error_names_the_variables_and_nothing_is_asked() {
    let server = Server::start(|_| Reply::new(500, ""));
    let folder = Folder::new();
    let mut command = with_s3(&server, &folder, "fs ls s3://b");
    let stderr = command
        .env_remove("AWS_ACCESS_KEY_ID")
        .env_remove("AWS_SECRET_ACCESS_KEY")
        .fails()
        .stderr;
    assert!(
        stderr.contains("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        "{stderr}"
    );
    assert!(server.requests().is_empty());
}

#[test]
fn no_secret_reaches_an_error_or_the_log() {
    let server = Server::start(|request| {
        let echo = format!(
            "<Error><Code>No</Code><Message>{} {:?}</Message></Error>",
            request.target,
            request.header("x-amz-security-token")
        );
        Reply::new(if request.index % 2 == 0 { 503 } else { 403 }, echo)
    });
    let folder = Folder::new();
    folder.write("m.onnx", onnx::affine());
    let url = server
        .url("/m.safetensors?X-Amz-Signature=hunter2")
        .replace("://", "://me:hunter2@");
    for (line, status) in [
        (format!("fs cat {url}"), 1),
        (format!("fs cp m.onnx {url}"), 1),
        (format!("fs ls {url}"), 1),
        (format!("run {url}"), 1),
        (format!("run m.onnx -i x={url}"), 1),
        (format!("run m.onnx -i x=[[1,2]] --out {url}"), 1),
        (format!("run m.onnx {url}"), 2),
        (format!("ops --plugin {url}"), 2),
        (format!("check {url}"), 2),
        ("fs cp m.onnx s3://b/k".to_owned(), 1),
        ("fs cat s3://id:hunter2@b/k".to_owned(), 1),
    ] {
        let mut command = with_s3(&server, &folder, &line);
        let stderr = command
            .envs([("OPDOCK_LOG", "trace"), ("AWS_SESSION_TOKEN", "hunter2")])
            .exits(status)
            .stderr;
        assert!(
            !stderr.contains("hunter2") && !stderr.contains("dummy-"),
            "{line}\n{stderr}"
        );
    }
}

#[test]
fn a_model_its_external_weights_and_its_inputs_come_from_urls() {
    let (folder, elsewhere) = (Folder::new(), Folder::new());
    let external =
        |name| onnx::affine_with(|model| model.external("scale", &[2], &[("location", name)]));
    fs::create_dir_all(folder.path().join("m/w")).unwrap();
    folder.write("m/model.onnx", external("./w/a b.bin"));
    folder.write("m/escape.onnx", external("../x.safetensors"));
    folder.write("m/w/a b.bin", [2f32, 3.0].map(f32::to_le_bytes).concat());
    let header = r#"{"t":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}}"#;
    let data = [1f32, 2.0].map(f32::to_le_bytes).concat();
    folder.write(
        "x.safetensors",
        [
            &(header.len() as u64).to_le_bytes(),
            header.as_bytes(),
            &data,
        ]
        .concat(),
    );

    let server = serve(&folder);
    let run = |model| {
        format!(
            "run {} -i x={} --json",
            server.url(model),
            server.url("/x.safetensors:t?sig=1")
        )
    };
    let report = command(&elsewhere, &run("/m/model.onnx?sig=2"))
        .succeeds()
        .json();
    assert_eq!(report["outputs"][0]["data"], serde_json::json!([3.0, 7.0]));
    let targets: Vec<_> = server
        .requests()
        .into_iter()
        .map(|request| request.target)
        .collect();
    assert_eq!(
        targets,
        [
            "/m/model.onnx?sig=2",
            "/m/w/a%20b.bin?sig=2",
            "/x.safetensors?sig=1"
        ]
    );
    assert!(
        command(&elsewhere, &run("/m/escape.onnx"))
            .fails()
            .stderr
            .contains("not inside its folder")
    );
}

#[test]
fn a_tensor_that_is_cut_halfway_is_blamed_on_the_connection_once() {
    let folder = Folder::new();
    let zeros = format!("[{}0]", "0,".repeat(50_000));
    command(
        &folder,
        &format!("call base::silu -i x=f32:{zeros} --out ."),
    )
    .succeeds();
    let file = fs::read(folder.path().join("y.npy")).unwrap();
    let server = Server::start(move |_| Reply::new(200, &file[..]).dated().sent(Manner::Cut));
    let stderr = command(
        &folder,
        &format!("call base::silu -i x={}", server.url("/y.npy")),
    )
    .fails()
    .stderr;
    assert!(
        stderr.contains("was cut") && stderr.matches("cannot read").count() == 1,
        "{stderr}"
    );
}

#[test]
fn outputs_go_to_a_uri() {
    let (folder, server) = (
        Folder::new(),
        Server::start(|_| Reply::new(200, "").header("etag", "e")),
    );
    let printed = with_s3(
        &server,
        &folder,
        "call base::silu -i x=[1.0] --out s3://b/run",
    )
    .succeeds();
    assert!(
        printed.stdout.ends_with("-> s3://b/run/y.npy\n"),
        "{}",
        printed.stdout
    );
    assert_eq!(server.requests()[0].target, "/b/run/y.npy");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    command(&folder, "call base::silu -i x=[1.0] --out")
        .arg(format!("file://{}/a%20b", folder.path().display()))
        .succeeds();
    assert!(folder.path().join("a b/y.npy").exists());
}

#[test]
fn conformance_checks_a_plugins_filesystem() {
    let folder = Folder::new();
    let run = |macros| {
        let mut command = command(&folder, "fs conformance mem://t --plugin");
        command.arg(c_filesystem(macros));
        command
    };
    assert!(
        run(&[])
            .succeeds()
            .stdout
            .ends_with("17 passed, 0 unsupported, 0 failed\n")
    );
    assert!(run(&["READ_OVERCOUNTS"]).fails().stdout.contains("FAILED"));
    assert!(
        run(&["READ_ONLY"])
            .fails()
            .stderr
            .contains("--write-through")
    );
}
