//! The command line against SeaweedFS and Python's `http.server`, both on loopback.

#[allow(dead_code, reason = "this target uses a part of the peers")]
mod peers;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use opdock_fixtures::{Folder, Seaweed, installed};
use peers::driver::{Run, opdock};
use peers::python;

/// With only the variables that lead to `server`.
fn command(server: &Seaweed, folder: &Folder, line: &str) -> Command {
    let mut command = opdock();
    command
        .env_clear()
        .envs(server.variables())
        .current_dir(folder.path())
        .args(line.split(' '));
    command
}

/// Python's `http.server`, which ignores ranges. With a certificate and key it speaks TLS.
struct Web(Child, String);

impl Web {
    fn start(folder: &Folder, tls: &[&str]) -> Self {
        let script = "
import http.server as h, ssl, sys
server = h.ThreadingHTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[1:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()";
        let mut command = Command::new(installed("PYTHON"));
        command
            .args(["-c", script])
            .args(tls)
            .current_dir(folder.path());
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let port = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self(
            child,
            format!(
                "http{}://127.0.0.1:{port}",
                if tls.is_empty() { "" } else { "s" }
            ),
        )
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs SeaweedFS; run by cargo xtask test-interop"]
fn s3_conforms_lists_2500_objects_and_explains_refusals() {
    let (server, folder) = (Seaweed::start(), Folder::new());
    let report = command(
        &server,
        &folder,
        "fs conformance s3://models/tests --listing 2500",
    )
    .succeeds()
    .stdout;
    print!("{report}");
    assert!(report.ends_with("17 passed, 0 unsupported, 0 failed\n"));

    let old = folder.write("old", "as it was");
    command(&server, &folder, "fs cp old s3://models").succeeds();
    let secret = [("AWS_SECRET_ACCESS_KEY", "wrong")];
    for (line, variables, cause) in [
        (
            "fs cp s3://models/missing new",
            &[][..],
            "404 Not Found (NoSuchKey",
        ),
        (
            "fs cp s3://missing/x old",
            &[],
            "404 Not Found (NoSuchBucket",
        ),
        (
            "fs cp s3://models/old new",
            &secret,
            "403 Forbidden (SignatureDoesNotMatch",
        ),
        (
            "fs cp old s3://models/new",
            &secret,
            "403 Forbidden (SignatureDoesNotMatch",
        ),
        (
            "fs ls s3://models",
            &[("AWS_ACCESS_KEY_ID", "wrong")],
            "403 Forbidden (InvalidAccessKeyId",
        ),
        ("fs ls s3://models/new", &[], "not found"),
    ] {
        let stderr = command(&server, &folder, line)
            .envs(variables.iter().copied())
            .fails()
            .stderr;
        print!("{stderr}");
        assert!(stderr.contains(cause));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read(old).unwrap(), b"as it was");
}

#[test]
#[ignore = "needs SeaweedFS, MiniLM and Python; run by cargo xtask test-interop"]
fn minilm_from_s3_and_from_a_server_without_ranges_matches_the_local_result() {
    let (server, folder) = (Seaweed::start(), Folder::new());
    folder.copy(installed("MINILM"), "minilm.onnx");
    python(
        folder.path(),
        "
ids = np.array([[101, 7592, 2088, 102]], np.int64)
for name, array in dict(ids=ids, mask=np.ones_like(ids), types=np.zeros_like(ids)).items():
    np.save(name, array)",
    );
    let succeed = |line: &str| command(&server, &folder, line).succeeds();
    succeed("fs cp minilm.onnx ids.npy mask.npy types.npy s3://models/");
    let web = Web::start(&folder, &[]);
    for (from, out) in [
        (".", "local"),
        ("s3://models", "s3://models/out"),
        (&web.1, "web"),
    ] {
        succeed(&format!(
            "run {from}/minilm.onnx -i input_ids={from}/ids.npy -i attention_mask={from}/mask.npy \
             -i token_type_ids={from}/types.npy --out {out}"
        ));
    }
    succeed("fs cp -r s3://models/out s3");
    let [local, s3, web] = ["local", "s3", "web"]
        .map(|out| fs::read(folder.path().join(out).join("last_hidden_state.npy")).unwrap());
    assert!(local.len() > 4 * 384 * 4 && s3 == local && web == local);
    println!("the three results are the same {} bytes", local.len());
}

#[test]
#[ignore = "needs Python and OpenSSL; run by cargo xtask test-interop"]
fn https_conforms_once_its_certificate_is_trusted() {
    let folder = Folder::new();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let made = Command::new(installed("OPENSSL"))
        .args(request.split(' '))
        .current_dir(folder.path())
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
    let web = Web::start(&folder, &["cert.pem", "key.pem"]);
    let run = |args: &[&str]| {
        let mut command = opdock();
        command
            .env_clear()
            .current_dir(folder.path())
            .arg("fs")
            .args(args);
        command
    };
    let url = format!("{}/cert.pem", web.1);
    let stderr = run(&["cat", &url]).fails().stderr;
    assert!(stderr.contains("cannot trust 127.0.0.1"), "{stderr}");
    run(&["cat", &url])
        .env("AWS_CA_BUNDLE", "cert.pem")
        .succeeds();
    let report = run(&["conformance", &web.1, "--write-through", "."])
        .env("SSL_CERT_FILE", "cert.pem")
        .succeeds()
        .stdout;
    assert!(
        report.ends_with("8 passed, 9 unsupported, 0 failed\n"),
        "{report}"
    );
}
