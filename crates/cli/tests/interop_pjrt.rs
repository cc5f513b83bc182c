//! The `pjrt` backend on XLA's real plugins, against results from JAX.
#![allow(unsafe_code, reason = "trusts the plugins")]

#[allow(dead_code, reason = "these tests need no NumPy")]
mod peers;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use opdock::{
    Cache, CacheUse, DType, DeviceId, DeviceKind, DevicePolicy, Model, ModelSpec, RunOptions,
    Runtime, Tensor, View,
};
use opdock_fixtures::{Cc, Folder, c_sample, installed, pjrt_proxy};
use peers::driver::{Run, opdock};
use serde_json::Value;

fn cpu_plugin() -> PathBuf {
    installed("PJRT_CPU")
}

/// The real plugin behind `fixtures/pjrt/proxy.c`.
fn proxy(macros: &[&str]) -> PathBuf {
    let real = format!("REAL={:?}", cpu_plugin());
    pjrt_proxy("proxy", &[macros, &[&real]].concat())
}

fn runtime_on(plugin: &Path) -> Runtime {
    runtime_from(Runtime::builder(), plugin)
}

fn runtime_from(builder: opdock::Builder, plugin: &Path) -> Runtime {
    let runtime = builder.build().unwrap();
    // SAFETY: one is XLA's, perhaps behind our proxy, and the other is ours.
    unsafe { runtime.load(plugin).and(runtime.add(c_sample())) }.unwrap();
    runtime
}

fn load(runtime: &Runtime, text: &str) -> Result<Model, opdock::ModelError> {
    runtime.load_model_with(&ModelSpec::bytes("mlir", text.as_bytes()))
}

/// A program that JAX exported, with its inputs and JAX's results.
struct Case {
    model: PathBuf,
    inputs: Vec<(String, Tensor)>,
    outputs: Vec<(String, Tensor)>,
}

impl Case {
    fn read(name: &str) -> Self {
        let folder = installed("JAX_CASES").join(name);
        let listed = fs::read(folder.join("tensors.json")).unwrap();
        let listed: Value = serde_json::from_slice(&listed).unwrap();
        let tensor = |it: &Value| {
            let (name, dtype) = (it["name"].as_str().unwrap(), it["dtype"].as_str().unwrap());
            let shape: Vec<usize> = serde_json::from_value(it["shape"].clone()).unwrap();
            let bytes = fs::read(folder.join(name)).unwrap();
            let tensor = Tensor::from_bytes(&bytes, dtype.parse().unwrap(), &shape);
            (name.to_owned(), tensor.unwrap())
        };
        let all = |key: &str| listed[key].as_array().unwrap().iter().map(tensor).collect();
        let file = if name.ends_with("bytecode") {
            "model.mlirbc"
        } else {
            "model.mlir"
        };
        Self {
            model: folder.join(file),
            inputs: all("inputs"),
            outputs: all("outputs"),
        }
    }

    /// Overwrites each result afterwards, which must change neither another result nor an input.
    fn check(&self, model: &Model) {
        let inputs = Vec::from_iter(self.inputs.iter().map(|(name, it)| (&**name, &**it)));
        let results = model.run(&inputs).unwrap();
        let names = self.outputs.iter().map(|(name, _)| name);
        assert!(results.iter().map(|(name, _)| name).eq(names));
        for (mut found, (name, expected)) in results.into_vec().into_iter().zip(&self.outputs) {
            let place = format!("{name} of {}", self.model.display());
            assert_eq!(
                (found.dtype(), found.shape()),
                (expected.dtype(), expected.shape())
            );
            match (found.as_slice::<f32>(), expected.as_slice::<f32>()) {
                (Ok(found), Ok(expected)) => {
                    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 2e-5 * (1.0 + b.abs());
                    assert!(found.iter().zip(expected).all(is_close), "{place}");
                }
                _ => assert_eq!(found.as_bytes(), expected.as_bytes(), "{place}"),
            }
            found.as_bytes_mut().unwrap().fill(1);
        }
    }
}

const CASES: [&str; 12] = [
    "types_text",
    "types_bytecode",
    "many_text",
    "many_bytecode",
    "custom_call_text",
    "custom_call_bytecode",
    "control_flow",
    "no_inputs",
    "empty",
    "same_twice",
    "donated",
    "transformer_block",
];

const DOUBLE: &str = "func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
    %y = stablehlo.add %x, %x : tensor<2x3xf32>
    return %y : tensor<2x3xf32>
}";

fn run_double(folder: &Folder, plugins: &[&Path]) -> Command {
    let mut command = opdock();
    command.arg("run").arg(folder.write("double.mlir", DOUBLE));
    command.args(["--json", "-i", "arg0=[[1,2,3],[4,5,6]]"]);
    command.args(plugins.iter().flat_map(|it| [Path::new("--plugin"), it]));
    command
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn every_program_matches_jax_again_and_again_and_from_several_threads() {
    let runtime = runtime_on(&cpu_plugin());
    for case in CASES.map(Case::read) {
        let model = runtime.load_model(&case.model).unwrap();
        assert_eq!(
            (model.backend().name(), model.device()),
            ("pjrt", DeviceId::CPU)
        );
        case.check(&model);
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| case.check(&model))));
    }
    let mut covered = Vec::from_iter(Case::read(CASES[0]).inputs.iter().map(|it| it.1.dtype()));
    covered.push(DType::Str);
    assert!(DType::ALL.iter().all(|dtype| covered.contains(dtype)));
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn an_input_of_the_right_size_but_another_type_or_shape_is_refused() {
    let model = load(&runtime_on(&cpu_plugin()), DOUBLE).unwrap();
    for (dtype, shape) in [
        (DType::I32, &[2, 3][..]),
        (DType::F32, &[3, 2]),
        (DType::F32, &[6]),
    ] {
        let error = model.run(&[("arg0", &Tensor::zeros(dtype, shape).unwrap())]);
        assert!(error.unwrap_err().to_string().contains("must be f32[2, 3]"));
    }
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn a_program_that_cannot_be_run_exactly_is_refused_with_the_reason() {
    let runtime = runtime_on(&cpu_plugin());
    let identity = |ty: &str, input: &str, output: &str| {
        format!("func.func @main(%x: {ty} {input}) -> ({ty} {output}) {{ return %x : {ty} }}")
    };
    let by_columns = r#"{mhlo.layout_mode = "{0,1}"}"#;
    for (text, words) in [
        (DOUBLE[..70].to_owned(), "error"),
        ("module {}".to_owned(), "main"),
        (
            "\0\0\0\0".to_owned(),
            "neither MLIR's text nor its bytecode",
        ),
        (
            identity("tensor<?xf32>", "", ""),
            "arg0 has a size that is not fixed",
        ),
        (
            identity("tensor<2xf8E3M4>", "", ""),
            "arg0 is not a tensor of an element type",
        ),
        (identity("!stablehlo.token", "", ""), "arg0 is not a tensor"),
        (
            identity("tensor<2x3xf32>", by_columns, ""),
            "arg0 is not in row-major order",
        ),
        (
            identity("tensor<2x3xf32>", "", by_columns),
            "result0 is not in row-major order",
        ),
    ] {
        let error = load(&runtime, &text).unwrap_err().to_string();
        assert!(error.contains(words), "{text}\n{error}");
    }
}

fn calling(op: &str, config: &str, from: &str, to: &str) -> String {
    format!(
        "func.func @main(%x: tensor<{from}>) -> tensor<{to}> {{
            %y = stablehlo.custom_call @\"{op}\"(%x) {{api_version = 4 : i32, backend_config = {{{config}}}}}
                : (tensor<{from}>) -> tensor<{to}>
            return %y : tensor<{to}>
        }}"
    )
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn a_custom_call_has_the_checks_and_the_errors_of_any_call() {
    let runtime = runtime_on(&cpu_plugin());
    let x = View::new(&[-1.0f32, 0.5, 3.0], &[3]).unwrap();
    let run = |op, config, to| {
        let model =
            load(&runtime, &calling(op, config, "3xf32", to)).map_err(|it| it.to_string())?;
        let outputs = model.run(&[("arg0", &x)]).map_err(|it| it.to_string())?;
        Ok::<_, String>(outputs[0].to_vec::<f32>().unwrap())
    };
    assert_eq!(
        run("cdemo::clamp", "high = 2", "3xf32").unwrap(),
        [0.0, 0.5, 2.0]
    );
    assert_eq!(run("cdemo::positives", "", "2xf32").unwrap(), [0.5, 3.0]);
    for (op, config, to, words) in [
        ("cdemo::clamp", "low = 2.0", "3xf32", "low is above high"),
        ("cdemo::clamp", "hihg = 2.0", "3xf32", "hihg"),
        ("cdemo::clamp", "high = \"2\"", "3xf32", "high"),
        ("cdemo::clamp", "", "4xf32", "y has shape [4]"),
        ("cdemo::clamp", "", "3xi32", "i32"),
        ("cdemo::positives", "", "3xf32", "[2]"),
        ("cdemo::absent", "", "3xf32", "cdemo::absent"),
    ] {
        let error = run(op, config, to).unwrap_err();
        assert!(error.contains(words), "{op} {config} {to}: {error}");
    }
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn two_runtimes_call_their_own_ops_of_one_name() {
    let models = [2.0f32, 3.0].map(|value| {
        let (runtime, mut batch) = (
            runtime_on(&cpu_plugin()),
            opdock::registry::Batch::new("test"),
        );
        let added = batch.kernel(
            "own::fill(x: f32[n]) -> (y: f32[n])",
            DeviceKind::CPU,
            move |args| {
                args.output("y")?.into_slice()?.fill(value);
                Ok(())
            },
        );
        added.unwrap();
        runtime.registry().register(batch).unwrap();
        load(&runtime, &calling("own::fill", "", "1xf32", "1xf32")).unwrap()
    });
    let x = View::new(&[0.0f32], &[1]).unwrap();
    let results = models.map(|it| it.run(&[("arg0", &x)]).unwrap()[0].to_vec::<f32>().unwrap());
    assert_eq!(results, [[2.0], [3.0]]);

    // XLA has a handler for the name now, which a third runtime's program reaches without the op.
    let lacking = load(
        &runtime_on(&cpu_plugin()),
        &calling("own::fill", "", "1xf32", "1xf32"),
    );
    let error = lacking.unwrap().run(&[("arg0", &x)]).unwrap_err();
    assert!(error.to_string().contains("its runtime lacks"), "{error}");
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn host_tensors_cross_in_both_directions_without_a_copy() {
    let (runtime, mut batch) = (
        runtime_on(&cpu_plugin()),
        opdock::registry::Batch::new("test"),
    );
    let added = batch.kernel(
        "own::addresses(x: f32[n]) -> (y: u64[2])",
        DeviceKind::CPU,
        |args| {
            let x = args.input("x")?.as_bytes()?.as_ptr().addr();
            let y = args.output("y")?.into_slice::<u64>()?;
            y.copy_from_slice(&[x as u64, y.as_ptr().addr() as u64]);
            Ok(())
        },
    );
    added.unwrap();
    runtime.registry().register(batch).unwrap();
    let model = load(
        &runtime,
        &calling("own::addresses", "", "512xf32", "2xui64"),
    );
    let x = Tensor::zeros(DType::F32, &[512]).unwrap();
    let y = &model.unwrap().run(&[("arg0", &x)]).unwrap()[0];
    let addresses = [&x, y].map(|it| it.as_bytes().unwrap().as_ptr().addr() as u64);
    assert_eq!(y.as_slice::<u64>().unwrap(), addresses);
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn an_output_stays_on_the_chosen_device_and_feeds_the_next_run() {
    // The first has addresses, and the second has only handles and is not in the default order.
    for kind in ["cuda", "tpu"] {
        let runtime = runtime_on(&proxy(&[&format!("PLATFORM={kind:?}")]));
        let [first, second] = [0, 1].map(|ordinal| DeviceId::new(DeviceKind::named(kind), ordinal));
        assert_eq!(load(&runtime, DOUBLE).unwrap().device(), first);
        let spec = ModelSpec::bytes("mlir", DOUBLE.as_bytes());
        let only_cpu = spec
            .clone()
            .device_policy(DevicePolicy::new().order([DeviceKind::CPU]));
        assert!(runtime.load_model_with(&only_cpu).is_err());
        let absent = spec.clone().device(DeviceId::new(first.kind(), 99));
        assert!(runtime.load_model_with(&absent).is_err());

        let model = runtime.load_model_with(&spec.device(second)).unwrap();
        let mut x = Tensor::new(vec![1.0f32; 6], &[2, 3]).unwrap();
        for _ in 0..3 {
            let keep = RunOptions::new().keep_on_device("result0");
            x = model
                .run_with(&[("arg0", &x)], keep)
                .unwrap()
                .into_vec()
                .remove(0);
            assert_eq!(x.device(), second);
        }
        let y = model.run(&[("arg0", &x)]).unwrap();
        assert_eq!(y[0].as_slice::<f32>().unwrap(), [16.0; 6]);
    }
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn an_older_or_newer_plugin_does_all_that_its_table_allows() {
    for (fault, refused) in [
        (
            "COUNT=71",
            Some(("custom_call_text", "has no PJRT_ExecuteContext_Create")),
        ),
        (
            "UNIMPLEMENTED=48",
            Some(("many_bytecode", "in MLIR's usual text")),
        ),
        ("MINOR=200", None),
    ] {
        let runtime = runtime_on(&proxy(&[fault]));
        for case in ["types_text", "empty"].map(Case::read) {
            case.check(&runtime.load_model(&case.model).unwrap());
        }
        if let Some((name, words)) = refused {
            let error = runtime.load_model(Case::read(name).model).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
    for (place, name) in [
        (8, "Event_Await"),
        (20, "Client_Compile"),
        (55, "LoadedExecutable_Execute"),
    ] {
        let plugin = proxy(&[&format!("UNIMPLEMENTED={place}")]);
        let said = run_double(&Folder::new(), &[&plugin]).fails().stdout;
        assert!(
            said.contains(&format!("PJRT_{name} is unimplemented")),
            "{said}"
        );
    }
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn the_cuda_plugin_finds_no_gpu_and_the_run_falls_back_with_its_reason() {
    let (folder, cuda) = (Folder::new(), installed("PJRT_CUDA"));
    let run = || {
        let mut command = run_double(&folder, &[&cpu_plugin(), &cuda]);
        command.env("CUDA_VISIBLE_DEVICES", "");
        command
    };
    let printed = run().succeeds();
    let report = printed.json();
    assert_eq!(
        (&report["backend"], &report["device"]),
        (&"pjrt".into(), &"cpu".into())
    );
    assert_eq!(report["passed_over"][0]["device"], "cuda:0");
    for said in [report["passed_over"].to_string(), printed.stderr] {
        assert!(said.contains("No visible GPU devices"), "{said}");
    }
    assert!(
        run()
            .arg("--require-gpu")
            .fails()
            .stdout
            .contains("No visible GPU devices")
    );
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn the_report_has_the_devices_of_each_plugin() {
    let report = runtime_on(&proxy(&["PLATFORM=\"tpu\""])).report();
    let driver = report.drivers.last().unwrap();
    assert_eq!((driver.kind.name(), &*driver.owner), ("tpu", "pjrt"));
    assert!(report.to_string().contains("tpu:1 (pjrt): cpu"), "{report}");
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn every_program_matches_jax_when_it_comes_from_the_cache() {
    let folder = Folder::new();
    for is_warm in [false, true] {
        let builder = Runtime::builder().cache(Cache::new(folder.path().join("cache")));
        let runtime = runtime_from(builder, &cpu_plugin());
        for (name, case) in CASES.map(|name| (name, Case::read(name))) {
            let model = runtime.load_model(&case.model).unwrap();
            assert_eq!(model.cache_use() == Some(&CacheUse::Hit), is_warm, "{name}");
            case.check(&model);
        }
    }
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn eight_processes_compile_once_and_another_build_or_other_flags_compile_again() {
    let (folder, plugin) = (Folder::new(), proxy(&[]));
    let run = |plugin: &Path, flags: &str| {
        let own = Folder::new();
        let mut command = run_double(&own, &[plugin]);
        command.current_dir(folder.path()).args(["--cache", "c"]);
        command.env("PJRT_PROXY_LOG", "log").env("XLA_FLAGS", flags);
        command.succeeds().json()
    };
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| run(&plugin, ""))));
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert_eq!(log.matches("compile").count(), 1);

    let miss = |plugin: &Path, flags| run(plugin, flags)["cache_miss"].to_string();
    assert!(miss(&plugin, "--xla_cpu_enable_fast_math=true").contains("differs in: XLA_FLAGS"));
    for flag in ["fast_math", "fast_min_max"] {
        folder.write("flags", format!("--xla_cpu_enable_{flag}=false"));
        assert!(miss(&plugin, "flags").contains("differs in: XLA_FLAGS"));
    }
    assert!(miss(&proxy(&["MINOR=80"]), "").contains("differs in: engine"));
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn a_graph_that_cannot_be_saved_still_runs() {
    for fault in ["UNIMPLEMENTED=49", "MISSING=49"] {
        let (folder, plugin) = (Folder::new(), proxy(&[fault]));
        let mut run = run_double(&folder, &[&plugin]);
        let warning = run
            .arg("--cache")
            .arg(folder.path().join("c"))
            .succeeds()
            .stderr;
        assert!(
            warning.contains("not kept") && warning.contains("_Serialize"),
            "{warning}"
        );
    }
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn a_program_that_crashes_the_compiler_is_caught_by_the_trial() {
    let folder = Folder::new();
    let model = folder.write(
        "m.mlir",
        "func.func private @main(%x: tensor<f32>) -> tensor<f32>",
    );
    let mut run = opdock();
    let said = run
        .arg("run")
        .arg(model)
        .arg("--plugin")
        .arg(cpu_plugin())
        .fails()
        .stderr;
    assert!(said.contains("during PJRT compilation"), "{said}");
}

#[test]
#[ignore = "needs XLA's plugins and JAX; run by cargo xtask test-interop"]
fn each_function_has_the_place_and_the_fields_that_the_header_gives_it() {
    let mut checks = "#include \"pjrt_c_api.h\"\n".to_owned();
    let source = include_str!("../../pjrt/src/sys.rs").lines().map(str::trim);
    for line in source.filter(|line| line.starts_with(|c: char| c.is_ascii_digit())) {
        let (head, fields) = line.trim_end_matches('}').split_once(" { ").unwrap();
        let (place, name) = head.split_once(' ').unwrap();
        let mut facts = vec![format!(
            "offsetof(PJRT_Api, PJRT_{name}) == 40 + 8 * {place}"
        )];
        // No two fields of four bytes are neighbours, so each takes a word.
        let fields = Vec::from_iter(fields.split(',').filter_map(|it| it.split_once(':')));
        for (index, (field, _)) in fields.iter().enumerate() {
            let field = field.trim().trim_start_matches("r#");
            facts.push(format!(
                "offsetof(PJRT_{name}_Args, {field}) == 16 + 8 * {index}"
            ));
        }
        facts.push(format!(
            "sizeof(PJRT_{name}_Args) == 16 + 8 * {}",
            fields.len()
        ));
        checks.extend(
            facts
                .iter()
                .map(|it| format!("_Static_assert({it}, \"{it}\");\n")),
        );
    }
    assert!(checks.contains("PJRT_LoadedExecutable_Execute_Args, execute_device"));
    let (folder, include) = (Folder::new(), cpu_plugin().with_file_name("include"));
    let checks = Cc::new(folder.write("checks.c", checks));
    checks.args([Path::new("-I"), &include]).library("checks");
}
