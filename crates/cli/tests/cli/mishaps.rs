//! Signals, a full disk, private files and an input that changes: nothing is mixed, lost or exposed.
#![cfg(target_os = "linux")]

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use opdock_fixtures::onnx::{ModelBuilder, Type};
use opdock_fixtures::web::{Manner, Reply, Server};
use opdock_fixtures::{Folder, printed_by};

use crate::driver::Run;

/// Runs a shell's line in the folder, where `$0` is the program.
fn shell(folder: &Folder, line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line, env!("CARGO_BIN_EXE_opdock")]);
    command.env_clear().current_dir(folder.path());
    command
}

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = (entries.map(|it| it.file_name().into_string().unwrap())).collect();
    names.sort();
    names
}

#[test]
fn a_signal_ends_a_stalled_copy_with_no_file_left_unless_it_is_ignored() {
    let server =
        Server::start(|request| Reply::range(request, &[7; 9000], "v").sent(Manner::Stalled));
    for (ignore, signals, ends_by) in [
        ("", "INT", 2),
        ("", "TERM", 15),
        ("", "HUP", 1),
        ("--ignore-signal=HUP", "HUP TERM", 15),
    ] {
        let folder = Folder::new();
        // These tests inherit ignored signals when they run in the background or under `nohup`.
        let reset = "exec env --default-signal=INT,TERM,HUP";
        let line = format!("{reset} {ignore} \"$0\" fs cp {} copy", server.url("/file"));
        let mut child = shell(&folder, &line).spawn().unwrap();
        while names(folder.path()).is_empty() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(5));
        }
        let kill = format!("for s in {signals}; do kill -$s {}; done", child.id());
        printed_by(&mut shell(&folder, &kill));
        assert_eq!(child.wait().unwrap().signal(), Some(ends_by));
        assert_eq!(names(folder.path()), [""; 0]);
    }
}

#[test]
fn a_full_disk_leaves_no_partial_output_copy_or_project() {
    let folder = Folder::new();
    folder.write("big", [1; 9000]);
    folder.write("out/y.npy", "old");
    let ones = "1,".repeat(3000);
    for command in [
        "fs cp big copy",
        "new deep/demo --lang c",
        &format!("call base::silu --device cpu -i 'x=[{ones}]' --out out"),
    ] {
        let printed = shell(&folder, &format!("ulimit -f 8; exec \"$0\" {command}")).fails();
        assert!(printed.stderr.contains("too large"), "{}", printed.stderr);
    }
    assert_eq!(names(folder.path()), ["big", "out"]);
    assert_eq!(names(&folder.path().join("out")), ["y.npy"]);
    assert_eq!(fs::read(folder.path().join("out/y.npy")).unwrap(), b"old");
}

#[test]
fn what_is_private_stays_so_when_it_is_copied_or_replaced() {
    let folder = Folder::new();
    let at = |name: &str| folder.path().join(name);
    for name in [
        "key",
        "team",
        "plain",
        "public",
        "out/y.npy",
        "home/notes/plain",
    ] {
        folder.write(name, "text");
    }
    for (name, mode) in [
        ("key", 0o600),
        ("team", 0o640),
        ("plain", 0o644),
        ("public", 0o666),
        ("out/y.npy", 0o600),
        ("home", 0o700),
    ] {
        fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
    }
    let line = "umask 022; \"$0\" fs cp key team plain copies/ && \"$0\" fs cp key public && \"$0\" fs cp -r home away && \
                \"$0\" call base::silu --device cpu -i 'x=[1]' --out out";
    shell(&folder, line).succeeds();
    let modes = [
        "copies/key",
        "copies/team",
        "copies/plain",
        "public",
        "out/y.npy",
        "away",
    ];
    let modes = modes.map(|name| at(name).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o640, 0o644, 0o600, 0o600, 0o700]);
}

#[test]
fn a_folder_keeps_its_groups_rights_and_an_open_destination_gets_a_warning() {
    let folder = Folder::new();
    folder.write("team/file", "text");
    let line = "chmod 750 team && \"$0\" fs cp -r team copy && stat -c %a copy && \
                mkdir -m 755 open && \"$0\" fs cp -r team open";
    let printed = shell(&folder, line).succeeds();
    assert_eq!(printed.stdout, "750\n");
    assert_eq!(
        printed.stderr,
        "warning: open exists, and is open to users who may not enter team\n"
    );
}

#[test]
fn the_file_behind_a_standard_stream_is_not_replaced() {
    let folder = Folder::new();
    folder.write("file", "text");
    for stream in ["/dev/stdout", "/dev/fd/2"] {
        let log = folder.write("log", "precious\n");
        shell(&folder, &format!("\"$0\" fs cp file {stream} >>log 2>&1")).fails();
        let log = fs::read_to_string(log).unwrap();
        assert!(
            log.starts_with("precious\n") && log.contains("an open stream"),
            "{log}"
        );
    }
}

#[test]
fn a_signal_discards_the_parts_of_an_upload_without_waiting_for_them() {
    let server = Server::start(|request| match &*request.method {
        "POST" => Reply::new(200, "<Result><UploadId>u</UploadId></Result>"),
        "PUT" => Reply::new(200, "").sent(Manner::Silent),
        _ => Reply::new(204, ""),
    });
    let has_seen = |method| server.requests().iter().any(|it| it.method == method);
    let folder = Folder::new();
    folder.write("big", vec![0; 9 << 20]);
    let mut command = shell(&folder, "exec \"$0\" fs cp big s3://bucket/big");
    command.env("AWS_ENDPOINT_URL", server.url(""));
    command
        .env("AWS_SKIP_SIGNATURE", "true")
        .env("OPDOCK_FS_TIMEOUT", "600");
    let mut child = command.spawn().unwrap();
    while !has_seen("PUT") {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(5));
    }
    printed_by(&mut shell(&folder, &format!("kill {}", child.id())));
    assert_eq!(child.wait().unwrap().signal(), Some(15));
    assert!(has_seen("DELETE"));
}

#[test]
fn there_may_be_more_outputs_than_open_files() {
    let folder = Folder::new();
    let names: Vec<_> = (0..100).map(|index| format!("y{index}")).collect();
    let start = ModelBuilder::new().input("x", Type::F32, &[1]);
    let model = names.iter().fold(start, |model, name| {
        (model.node("Neg", &["x"], &[name], &[])).output(name, Type::F32)
    });
    folder.write("many.onnx", model.build());
    shell(
        &folder,
        "ulimit -n 64; \"$0\" run many.onnx --backend rten -i 'x=[1]' --out out",
    )
    .succeeds();
    assert_eq!(self::names(&folder.path().join("out")).len(), names.len());
}

#[test]
fn a_url_that_lacks_its_inputs_name_keeps_its_secrets() {
    let line = "\"$0\" call base::silu -i 'http://me:hunter2@127.0.0.1:1/x?hunter2&a=1'";
    let printed = shell(&Folder::new(), line).exits(2).stderr;
    assert!(
        printed.contains("NAME=VALUE") && !printed.contains("hunter2"),
        "{printed}"
    );
}
