use opdock_schema::{MAX_MANIFEST_BYTES, Manifest, ManifestError};

use crate::allocation::within_bound;

const HEAD: &str = "name: demo\nversion: 1.2.0\nabi: 1.0\n";

pub const FULL: &str = "\
# A comment
name: demo-2
version: 1.2.0+cu12
abi: 1
description: Rows: all of them

cpu: x86-64-v3, sse4.2
doc[demo::scale]: Scales.
op[cpu]: demo::scale<T: f32 | f64>(x: T[n], *, alpha: float = 1.0) -> (y: T[n])
op[cuda, hip]: demo::scale<T: f32>(x: T[n], *, alpha: float = 1) -> (y: T[n])
op[cpu]: demo::idle() -> ()
doc[demo::scale]:
doc[demo::scale]:     y = alpha * x
gpu: sm_90a, gfx90a:xnack+
device: cuda
backend: rten onnx rten
filesystem: s3+http
later[x]: kept
";

#[test]
fn every_key_can_be_read_back() {
    let manifest: Manifest = FULL.parse().unwrap();
    assert_eq!(
        (manifest.name(), manifest.version()),
        ("demo-2", "1.2.0+cu12")
    );
    assert_eq!(
        (manifest.abi(), manifest.description()),
        ((1, 0), "Rows: all of them")
    );
    assert_eq!(manifest.cpu_features(), ["x86-64-v3", "sse4.2"]);
    assert_eq!(manifest.gpu_architectures(), ["sm_90a", "gfx90a:xnack+"]);
    let [cpu, gpu, idle] = manifest.ops() else {
        panic!("{manifest}")
    };
    assert_eq!(gpu.devices(), ["cuda", "hip"]);
    assert_eq!(gpu.signature().type_vars()[0].choices().len(), 1);
    assert_eq!(cpu.doc(), "Scales.\n\n    y = alpha * x");
    assert_eq!((gpu.doc(), idle.doc()), (cpu.doc(), ""));
    assert_eq!(manifest.devices(), ["cuda"]);
    assert_eq!(manifest.backends()[0].name(), "rten");
    assert_eq!(manifest.backends()[0].formats(), ["onnx", "rten"]);
    assert_eq!(manifest.filesystems(), ["s3+http"]);
    assert_eq!(
        manifest.unknown_entries().collect::<Vec<_>>(),
        [("later[x]", "kept")]
    );
    assert_eq!(manifest.to_string(), FULL);
}

#[test]
fn padding_a_byte_order_mark_and_crlf_change_nothing() {
    let plain: Manifest = FULL.parse().unwrap();
    assert_eq!(
        format!("\0\0\u{feff}{FULL}\0\0\0").parse(),
        Ok(plain.clone())
    );
    let crlf: Manifest = FULL.replace('\n', "\r\n").parse().unwrap();
    assert_eq!(
        (crlf.ops(), crlf.description()),
        (plain.ops(), plain.description())
    );
}

#[test]
fn each_faulty_line_is_named_with_its_number() {
    for (lines, message) in [
        (
            "just \u{1b}words",
            r"expected `key: value`, found `just \u{1b}words`",
        ),
        ("name: other", "`name` is given twice"),
        ("name[x]: other", "must have the form"),
        ("cpu: AVX2", "`AVX2` is not a CPU feature"),
        ("abi: 1.0.0", "not an ABI version"),
        ("op: a::b() -> ()", "op[DEVICE, ...]: SIGNATURE"),
        ("op[]: a::b() -> ()", "op[DEVICE, ...]: SIGNATURE"),
        ("op[cuda:0]: a::b() -> ()", "`cuda:0` is not a device kind"),
        (
            "op[cpu]: a::b(x: f33[]) -> ()",
            "in its signature, column 9: `f33`",
        ),
        (
            "op[cpu]: a::b() -> ()\nop[hip, cpu]: a::b() -> ()",
            "kernel for cpu, on line 4",
        ),
        (
            "op[cpu]: a::b() -> ()\nop[hip]: a::b(x: u8[]) -> ()",
            "another signature on line 4",
        ),
        (
            "op[cpu]: a::bcd() -> ()\ndoc[bcd]: Text.",
            "did you mean `a::bcd`?",
        ),
        ("device: a2345678901234567", "longer than the 16 bytes"),
        ("device: cuda\ndevice: cuda", "`cuda` is listed twice"),
        ("backend: rten", "NAME FORMAT..."),
        ("filesystem: s3://", "without `://`"),
    ] {
        let error = format!("{HEAD}{lines}")
            .parse::<Manifest>()
            .expect_err(lines)
            .to_string();
        let place = format!("line {} of the manifest: ", 3 + lines.lines().count());
        assert!(
            error.starts_with(&place) && error.contains(message),
            "{lines}: {error}"
        );
    }
}

#[test]
fn faults_of_the_whole_have_their_own_variants() {
    let fault = |bytes: &[u8]| Manifest::parse(bytes).unwrap_err();
    assert_eq!(fault(b"\0\0"), ManifestError::Empty);
    assert!(matches!(
        fault(b"name: a\n\xff"),
        ManifestError::NotUtf8 { line: 2, .. }
    ));
    assert!(matches!(
        fault(b"abi: 1\nname: a"),
        ManifestError::MissingKey { key: "version", .. }
    ));
    let two = format!("{HEAD}\0\0{HEAD}");
    assert!(
        matches!(fault(two.as_bytes()), ManifestError::SecondManifest { offset, .. } if offset == HEAD.len())
    );
    let large = vec![b'#'; MAX_MANIFEST_BYTES + 1];
    assert!(matches!(fault(&large), ManifestError::TooLarge { size, .. } if size == large.len()));
}

#[test]
fn a_newer_plugin_is_told_about_versions_and_not_syntax() {
    for text in [
        &b"op[cpu]: a::b(x: f8[]) -> ()\nabi: 1.2"[..],
        b"\xff{}\r\nabi : 1.2\r\n\0more",
    ] {
        assert!(matches!(
            Manifest::parse(text),
            Err(ManifestError::NewerAbi {
                major: 1,
                minor: 2,
                ..
            })
        ));
    }
    let readable: Manifest = HEAD.replace("abi: 1.0", "abi: 2.3").parse().unwrap();
    assert_eq!(readable.abi(), (2, 3));
}

#[test]
fn the_densest_manifests_stay_within_the_allocation_bound() {
    let long_doc = format!("doc[a::b]: {}\n", "x".repeat(100_000));
    for (prefix, line) in [
        (
            "",
            "op[a]: a::o#(x:u8[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1])->(y:u8[?])\n",
        ),
        (
            "",
            "op[a]:a::o#(x:u8[a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q])->()\n",
        ),
        ("", "device: d#\n"),
        ("backend: b", " a"),
        (&long_doc, "op[d#]: a::b() -> ()\n"),
    ] {
        let mut text = format!("{HEAD}{prefix}");
        for index in 0.. {
            let line = line.replace('#', &index.to_string());
            if text.len() + line.len() > MAX_MANIFEST_BYTES {
                break;
            }
            text.push_str(&line);
        }
        within_bound(text.len(), || text.parse::<Manifest>()).unwrap();
    }
}

#[test]
fn an_unwrapped_error_reads_as_its_message() {
    let error = Manifest::parse(b"name").unwrap_err();
    assert_eq!(format!("{error:?}"), error.to_string());
    let error = "a::b(".parse::<opdock_schema::Signature>().unwrap_err();
    assert_eq!(format!("{error:?}"), error.to_string());
}
