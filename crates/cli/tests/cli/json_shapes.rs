//! The keys and types of each command's JSON, which may only grow. `json_shapes.txt` pins them.
#![cfg(target_os = "linux")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use opdock_fixtures::broken::{Fault, Workshop};
use opdock_fixtures::web::{Reply, Server};
use opdock_fixtures::{
    Cc, Folder, c_device, c_filesystem, c_sample, c_variant, onnx, rust_device, saving_backend,
    tvm_ffi,
};
use serde_json::Value;

use crate::driver::{Run, echo, opdock};

const PINNED: &str = include_str!("json_shapes.txt");

/// The types at each path, such as `outputs[].shape[]`.
type Types = BTreeMap<String, BTreeSet<String>>;

/// What one command has printed, over several runs in a folder.
struct Shape {
    command: &'static str,
    /// Its name in `json_shapes.txt`.
    heading: &'static str,
    folder: Folder,
    types: Types,
    /// The keys of the first object at each path, which all the others must have too.
    keys: BTreeMap<String, Vec<String>>,
}

impl Shape {
    fn of(command: &'static str) -> Self {
        Self {
            command,
            heading: command,
            folder: Folder::new(),
            types: Types::new(),
            keys: BTreeMap::new(),
        }
    }

    fn shop(&self) -> Workshop {
        Workshop::new(self.folder.path())
    }

    /// Runs the command with more arguments, which hold no spaces.
    #[track_caller]
    fn run(&mut self, status: i32, arguments: &str) {
        let report = opdock()
            .env_clear()
            .current_dir(self.folder.path())
            .env("OPDOCK_ONNXRUNTIME_LIBRARY", "/absent/libonnxruntime.so")
            .args(self.command.split(' '))
            .args(arguments.split_whitespace())
            .arg("--json")
            .exits(status)
            .json();
        assert_eq!(report["error"].is_null(), status == 0, "{report}");
        self.add("", &report);
    }

    fn add(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "bool",
            Value::Number(number) if number.is_f64() => "float",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(items) => {
                let path = format!("{path}[]");
                items.iter().for_each(|item| self.add(&path, item));
                "array"
            }
            Value::Object(object) => {
                let keys: Vec<_> = object.keys().cloned().collect();
                let first = self.keys.entry(path.to_owned()).or_insert(keys.clone());
                assert_eq!(*first, keys, "the keys of `{path}` vary");
                let is_problem = is_problem(value);
                for (key, value) in object {
                    if !(is_problem && ["code", "message", "help"].contains(&key.as_str())) {
                        self.add(format!("{path}.{key}").trim_start_matches('.'), value);
                    }
                }
                if is_problem { "problem" } else { "object" }
            }
        };
        if !path.is_empty() {
            (self.types.entry(path.to_owned()).or_default()).insert(kind.to_owned());
        }
    }

    /// Every pinned type must have been printed, except null, which may depend on the machine.
    #[track_caller]
    fn assert_as_pinned(mut self) {
        // Some commands fail only before they have a report.
        (self.types.entry("error".into()).or_default()).insert("problem".into());
        let pinned = pinned(self.heading);
        let beyond = |these: &Types, those: &Types, ignored: &str| {
            let mut lines = String::new();
            for (path, kinds) in these {
                let is_there = |kind| those.get(path).is_some_and(|kinds| kinds.contains(kind));
                let kinds = kinds
                    .iter()
                    .filter(|&kind| kind != ignored && !is_there(kind));
                let kinds: Vec<_> = kinds.map(String::as_str).collect();
                if !kinds.is_empty() || !those.contains_key(path) {
                    lines += &format!("{path}: {}\n", kinds.join(" | "));
                }
            }
            lines
        };
        let (lost, new) = (
            beyond(&pinned, &self.types, "null"),
            beyond(&self.types, &pinned, ""),
        );
        assert!(
            lost.is_empty() && new.is_empty(),
            "the JSON of `{}` has changed.\nGone, which breaks its readers:\n{lost}\n\
             New; add a new key to json_shapes.txt, but no new type to an old key:\n{new}",
            self.command
        );
    }
}

fn is_problem(value: &Value) -> bool {
    let is_snake_case = |code: &str| code.bytes().all(|c| c.is_ascii_lowercase() || c == b'_');
    value["code"].as_str().is_some_and(is_snake_case)
        && value["message"].is_string()
        && matches!(value.get("help"), Some(Value::Null | Value::String(_)))
}

/// A section of the file, with each line of the type `plugin` followed by the keys of `[plugin]`.
fn pinned(section: &str) -> Types {
    let (_, rest) = PINNED.split_once(&format!("\n[{section}]\n")).unwrap();
    let mut types = Types::new();
    for line in rest.lines().take_while(|line| !line.is_empty()) {
        let (path, kinds) = line.split_once(": ").unwrap();
        if kinds.starts_with("plugin") {
            let inner = pinned("plugin").into_iter();
            types.extend(inner.map(|(key, kinds)| (format!("{path}.{key}"), kinds)));
        }
        let kinds = kinds.replace("plugin", "object");
        types.insert(path.into(), kinds.split(" | ").map(Into::into).collect());
    }
    types
}

/// Puts plugins with every kind of manifest entry into the folder, and gives their names.
fn plugins(shape: &Shape) -> [&'static str; 4] {
    let backend = Cc::new("c/backend.c").library("offset");
    let cpu = format!("CPU={}", opdock::dynlib::cpu::level());
    let plugins = [
        (backend, "backend.so"),
        (c_device("npu", &[]), "device.so"),
        (c_filesystem(&[]), "filesystem.so"),
        (c_variant(&[&cpu]), "variant.so"),
    ];
    plugins.map(|(plugin, name)| {
        shape.folder.copy(plugin, name);
        name
    })
}

#[test]
fn doctor_keeps_its_shape() {
    let mut shape = Shape::of("doctor");
    plugins(&shape);
    shape.folder.copy(c_variant(&[]), "variant-any-cpu.so");
    shape.folder.copy(c_device("npu", &[]), "twin.so");
    shape.folder.copy(c_device("tpu", &["DEVICES=0"]), "tpu.so");
    shape.folder.write("empty.so", "");
    shape.run(0, "--plugin . --device cpu");
    shape.run(1, "--plugin . --device tpu");
    shape.folder.copy(rust_device(), "hip.so");
    shape.run(0, "--no-built-ins --plugin hip.so");
    // Two plugins whose dependencies have one soname, which is a warning.
    for folder in ["a", "b"] {
        let shop = Workshop::new(&shape.folder.path().join(folder));
        shop.library("libhelper.so", &format!("function.c -DNAME={folder}"));
        let names = format!("-DNAME={folder} libhelper.so -Wl,--enable-new-dtags,-rpath,$ORIGIN");
        shop.link("plugin.so", &format!("../c/variant.c {names}"));
    }
    shape.run(0, "--plugin a/plugin.so --plugin b/plugin.so --device cpu");
    shape.assert_as_pinned();
}

#[test]
fn inspect_keeps_its_shape() {
    let mut shape = Shape::of("inspect");
    for plugin in plugins(&shape) {
        shape.run(0, plugin);
    }
    shape.folder.copy(tvm_ffi::kernels(&[]), "kernels.so");
    shape.folder.copy(c_variant(&["ABI=x"]), "invalid.so");
    Fault::named("truncated_dependency_of_dependency").build(shape.folder.path());
    let shop = shape.shop();
    shop.write("versions", "V1 { global: *; };");
    let recipe = "ballast.c -Wl,--disable-new-dtags,-rpath,/lib,--version-script,versions";
    shop.link("old.so", &format!("{recipe},-soname,old.so"));
    for library in ["kernels.so", "invalid.so", "plugin.so", "old.so"] {
        shape.run(0, library);
    }
    shape.assert_as_pinned();
}

#[test]
fn check_keeps_its_shape() {
    let mut shape = Shape::of("check");
    for plugin in plugins(&shape) {
        shape.run(0, plugin);
    }
    let shop = shape.shop();
    shop.link("cut.so", "ballast.c");
    shop.edit("cut.so", |bytes| bytes.truncate(bytes.len() - 100));
    shape.run(0, "cut.so");
    shape.folder.copy(c_variant(&["INIT_FAILS=1"]), "fails.so");
    shape.run(1, "fails.so");
    for fault in ["truncated_dependency", "undefined_symbol"] {
        Fault::named(fault).build(&shape.folder.path().join(fault));
        shape.run(1, &format!("{fault}/plugin.so"));
    }
    shape.assert_as_pinned();
}

#[test]
fn check_of_a_folder_keeps_its_shape() {
    let mut shape = Shape::of("check");
    shape.heading = "check FOLDER";
    plugins(&shape);
    shape.run(0, ".");
    for fault in ["truncated_dependency", "undefined_symbol"] {
        Fault::named(fault).build(&shape.folder.path().join(fault));
    }
    shape.run(1, ".");
    shape.assert_as_pinned();
}

#[test]
fn ops_keeps_its_shape() {
    let mut shape = Shape::of("ops");
    shape.run(0, "");
    shape
        .folder
        .copy(opdock_fixtures::torch::bare(&[], &[]), "torch.so");
    shape.run(0, "--plugin torch.so");
    shape.assert_as_pinned();
}

#[test]
fn call_keeps_its_shape() {
    let mut shape = Shape::of("call");
    shape.folder.copy(echo(), "echo.so");
    for input in [
        "[0.5,nan]",
        "[1]",
        "[true]",
        "[1j,nan]",
        "[1] --out out --repeat 1",
    ] {
        shape.run(0, &format!("echo::copy --plugin echo.so -i x={input}"));
    }
    shape.assert_as_pinned();
}

#[test]
fn run_keeps_its_shape() {
    let mut shape = Shape::of("run");
    shape.folder.write("m.onnx", onnx::affine());
    shape.run(0, "m.onnx -i x=[[1,2],[nan,0]]");
    shape.run(0, "m.onnx -i x=[[1,2]] --repeat 2 --out out");
    plugins(&shape);
    shape.folder.write("m.offset", "1");
    shape.run(0, "m.offset -i x=[1] --plugin backend.so");
    shape.folder.copy(saving_backend("1"), "saving.so");
    shape.run(0, "m.offset -i x=[1] --plugin saving.so --cache c");
    for (dtype, input) in [(onnx::Type::I64, "1"), (onnx::Type::Bool, "true")] {
        let model = onnx::ModelBuilder::new().input("x", dtype, &[1]);
        let model = model.node("Identity", &["x"], &["y"], &[]);
        shape
            .folder
            .write("m.onnx", model.output("y", dtype).build());
        shape.run(0, &format!("m.onnx -i x=[{input}]"));
    }
    shape.assert_as_pinned();
}

#[test]
fn cache_keeps_its_shape() {
    let mut run = Shape::of("run");
    run.folder.write("m.offset", "1");
    run.folder.copy(saving_backend("1"), "saving.so");
    run.run(0, "m.offset -i x=[1] --plugin saving.so --cache c");
    for command in ["cache ls", "cache clear"] {
        let mut shape = Shape::of(command);
        std::os::unix::fs::symlink(run.folder.path().join("c"), shape.folder.path().join("c"))
            .unwrap();
        shape.run(0, "--cache c");
        shape.assert_as_pinned();
    }
}

#[test]
fn selftest_keeps_its_shape() {
    let mut shape = Shape::of("selftest");
    for (status, macros) in [(0, &[][..]), (1, &["WRONG_SUM"])] {
        let name = format!("{status}.so");
        shape.folder.copy(c_device("npu", macros), &name);
        shape.run(status, &format!("--device npu --plugin {name}"));
    }
    shape.assert_as_pinned();
}

#[test]
fn fs_ls_keeps_its_shape() {
    let mut shape = Shape::of("fs ls");
    fs::create_dir(shape.folder.path().join("folder")).unwrap();
    shape.folder.write("file", "text");
    shape.run(0, ".");
    let server = Server::start(|request| Reply::range(request, b"text", "v1"));
    shape.run(0, &server.url("/file"));
    shape.run(1, "file absent");
    shape.run(1, "absent");
    shape.assert_as_pinned();
}

#[test]
fn fs_cp_keeps_its_shape() {
    let mut shape = Shape::of("fs cp");
    shape.folder.write("file", "text");
    shape.run(0, "file copy");
    shape.run(1, "file absent folder/");
    shape.assert_as_pinned();
}

#[test]
fn fs_conformance_keeps_its_shape() {
    let mut shape = Shape::of("fs conformance");
    for (status, macros) in [(0, &[][..]), (1, &["READ_OVERCOUNTS"]), (1, &["READ_ONLY"])] {
        let name = format!("fs{}.so", macros.concat());
        shape.folder.copy(c_filesystem(macros), &name);
        shape.run(status, &format!("mem://t --plugin {name}"));
    }
    shape.assert_as_pinned();
}

#[test]
fn bindgen_keeps_its_shape() {
    let mut shape = Shape::of("bindgen");
    shape.folder.copy(c_sample(), "sample.so");
    shape.run(0, "sample.so");
    shape.run(0, "sample.so --out sample.rs");
    shape.assert_as_pinned();
}

#[test]
fn new_keeps_its_shape() {
    let mut shape = Shape::of("new");
    shape.run(0, "scale --lang c");
    shape.assert_as_pinned();
}

#[test]
fn every_command_that_prints_json_is_pinned() {
    let commands = |parent: &str| -> Vec<String> {
        let help = opdock()
            .args(parent.split_whitespace())
            .arg("--help")
            .succeeds();
        let (_, list) = help.stdout.split_once("Commands:\n").unwrap();
        let names = list
            .lines()
            .map_while(|line| line.split_whitespace().next());
        names.map(|name| format!("{parent}{name}")).collect()
    };
    let mut all = [commands(""), commands("fs "), commands("cache ")].concat();
    all.retain(|command| !PINNED.contains(&format!("\n[{command}]\n")));
    all.sort();
    assert_eq!(
        all,
        [
            "cache",
            "cache help",
            "completions",
            "fs",
            "fs cat",
            "fs help",
            "help"
        ]
    );
}
