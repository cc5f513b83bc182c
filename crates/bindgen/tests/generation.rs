//! What is generated. `fixtures/rust/wrappers` compiles and calls such modules.

use std::fs;

use opdock_bindgen::{Bindings, Error, Manifest};
use opdock_fixtures::{Cc, Folder, c_sample};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn generate(lines: &str) -> String {
    let manifest: Manifest = format!("name: demo\nversion: 1\nabi: 1\n{lines}")
        .parse()
        .unwrap();
    Bindings::from_manifest(&manifest)
        .unwrap()
        .source()
        .to_owned()
}

#[test]
fn the_module_depends_on_neither_the_path_nor_the_order_of_lines() {
    let folder = Folder::new();
    let copy = Bindings::from_library(folder.copy(c_sample(), "other.so")).unwrap();
    assert_eq!(copy, Bindings::from_library(c_sample()).unwrap());

    let mut lines = [
        "op[cpu]: a::f<T: f32 | f64>(x: T[n]) -> (y: T[n])",
        "op[cuda]: a::f<T: f16>(x: T[n]) -> (y: T[n])",
        "op[cpu]: b::f() -> ()",
    ];
    let forwards = generate(&lines.join("\n"));
    lines.reverse();
    assert_eq!(forwards, generate(&lines.join("\n")));
}

#[test]
fn a_plugin_that_would_crash_is_wrapped_without_being_run() {
    let folder = Folder::new();
    let crash = "__attribute__((constructor)) static void crash(void) { __builtin_trap(); }";
    let library = Cc::new("c/sample.c")
        .file(folder.write("crash.c", crash))
        .library("crashing");
    assert!(
        Bindings::from_library(library)
            .unwrap()
            .source()
            .contains("pub fn clamp(")
    );
}

#[test]
fn what_is_no_plugin_with_ops_is_refused_by_name() {
    let folder = Folder::new();
    let missing = Bindings::from_library(folder.path().join("absent.so")).unwrap_err();
    assert!(matches!(missing, Error::Library(_)) && missing.to_string().contains("absent.so"));

    let plain = Cc::new(folder.write("plain.c", "int one(void) { return 1; }")).library("plain");
    let plain = Bindings::from_library(plain).unwrap_err().to_string();
    assert!(
        plain.contains("libplain") && plain.contains("not an opdock plugin"),
        "{plain}"
    );

    let driver: Manifest = "name: driver\nversion: 1\nabi: 1\ndevice: npu"
        .parse()
        .unwrap();
    let empty = Bindings::from_manifest(&driver).unwrap_err().to_string();
    assert_eq!(
        empty,
        "the plugin driver has no ops, so there is nothing to wrap"
    );
}

#[test]
fn a_file_is_rewritten_only_when_it_differs() {
    let folder = Folder::new();
    let file = folder.write("sample.rs", "stale");
    let bindings = Bindings::from_library(c_sample()).unwrap();
    bindings.write(&file).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), bindings.source());

    let long_ago = std::time::UNIX_EPOCH;
    fs::File::options()
        .write(true)
        .open(&file)
        .unwrap()
        .set_modified(long_ago)
        .unwrap();
    bindings.write(&file).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().modified().unwrap(), long_ago);
}

/// The module's lines without its comments and the contents of its string literals.
fn skeleton(source: &str) -> Vec<String> {
    let code = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let hollow = |line: &str| {
        let line = line.replace("\\\\", "").replace("\\\"", "");
        line.split('"').step_by(2).collect()
    };
    code.map(hollow).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn free_text_changes_only_comments_and_string_literals(
        pieces in prop::collection::vec(
            prop::sample::select(vec![
                "\"", "\\", "`", "```", "~~~", "*/", "/*", "//", "\r", "\t", "    ", "\u{202e}", "\u{2028}",
                "\u{85}", "\x1b", "}", "{0}", "fn f() {}", "<script>", "- ", "> ", "#", "é",
            ]),
            0..12,
        ),
    ) {
        let with = |text: &str| {
            let default: String = text.chars().flat_map(char::escape_unicode).collect();
            generate(&format!(
                "description: {text}.\nop[cpu]: a::f(*, s: string = '{default}') -> ()\ndoc[a::f]: {text}."
            ))
        };
        let source = with(&pieces.concat());
        prop_assert!(syn::parse_file(&source).is_ok(), "{source}");
        prop_assert_eq!(skeleton(&source), skeleton(&with("")));
        let is_raw = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
        prop_assert!(!source.contains(is_raw));

        let docs: Vec<_> = source.lines().filter_map(|line| line.trim_start().strip_prefix("/// ")).collect();
        let outside_the_block = docs.iter().filter(|line| !line.starts_with("on cpu: "));
        let blocks: Vec<_> = outside_the_block.filter(|line| ["```", "~~~", "  "].iter().any(|start| line.contains(start))).collect();
        // Tildes may stand inside a code span, where they open nothing.
        let blocks: Vec<_> = blocks.into_iter().filter(|line| !line.contains("~~~") || !line.contains('`')).collect();
        prop_assert_eq!(blocks, [&"```text", &"```"]);
    }
}
