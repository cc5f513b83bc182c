//! Real builds of ONNX Runtime with their providers and custom ops, and scikit-learn's models.

mod peers;

use std::path::{Path, PathBuf};
use std::process::Command;

use opdock_fixtures::onnx::{self, ModelBuilder, Type};
use opdock_fixtures::{Cc, Folder, c_device, installed};
use peers::driver::{Run, opdock};
use peers::python;
use serde_json::{Value, json};

/// The command in `folder`, on the engine `OLD` or `NEW`.
fn on(age: &str, folder: &Folder) -> Command {
    let mut command = opdock();
    let library = installed(&format!("ORT_{age}"));
    command
        .env("OPDOCK_ONNXRUNTIME_LIBRARY", library)
        .current_dir(folder.path());
    command
}

#[track_caller]
fn assert_says(text: &str, expected: &[&str]) {
    assert!(
        expected.iter().all(|it| text.contains(it)),
        "expected {expected:?} in:\n{text}"
    );
}

fn providers(doctor: &mut Command) -> Vec<Value> {
    let report = doctor.args(["doctor", "--json"]).succeeds().json();
    report["backends"][0]["providers"]
        .as_array()
        .unwrap()
        .clone()
}

/// A virtual environment with the GPU wheel's libraries, and a model.
struct GpuWheel(Folder, PathBuf);

impl GpuWheel {
    fn new() -> Self {
        let (folder, real) = (Folder::new(), installed("ORT_GPU"));
        let site = folder.path().join("env/lib/python3.11/site-packages");
        let capi = site.join("onnxruntime/capi");
        std::fs::create_dir_all(&capi).unwrap();
        for file in real.parent().unwrap().read_dir().unwrap().flatten() {
            if file
                .file_name()
                .to_string_lossy()
                .starts_with("libonnxruntime")
            {
                std::os::unix::fs::symlink(file.path(), capi.join(file.file_name())).unwrap();
            }
        }
        folder.write("affine.onnx", onnx::affine());
        Self(folder, site)
    }

    fn provider(&self) -> PathBuf {
        self.1
            .join("onnxruntime/capi/libonnxruntime_providers_cuda.so")
    }

    /// Puts a stand-in with no functions of CUDA's at `path`.
    fn add(&self, source: &str, path: &Path) {
        let soname = format!("-Wl,-soname,{}", path.file_name().unwrap().display());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = std::fs::remove_file(path);
        std::fs::copy(
            Cc::new(self.0.write("stand_in.c", source))
                .args([soname])
                .library("stand_in"),
            path,
        )
        .unwrap();
    }

    /// A machine with a GPU, a CPU build of ONNX Runtime on the loader's path, and this environment.
    fn opdock(&self) -> Command {
        let mut command = opdock();
        let system = installed("ORT_OLD");
        command
            .env("LD_LIBRARY_PATH", system.parent().unwrap())
            .env("PATH", "");
        command
            .env("VIRTUAL_ENV", self.0.path().join("env"))
            .current_dir(self.0.path());
        command
            .arg("--override")
            .arg("--plugin")
            .arg(c_device("cuda", &[]));
        command
    }
}

const AFFINE: [&str; 4] = ["run", "affine.onnx", "-i", "x=[[1,2]]"];

#[test]
#[ignore = "needs onnxruntime-gpu; run by cargo xtask test-interop"]
fn the_gpu_build_is_found_behind_a_cpu_build_and_its_missing_dependency_is_named() {
    let wheel = GpuWheel::new();
    let cuda = || {
        let all = providers(&mut wheel.opdock());
        all.iter().find(|it| it["name"] == "cuda").unwrap()["error"].to_string()
    };
    assert_says(
        &cuda(),
        &[
            "libonnxruntime_providers_cuda.so",
            "needs libcublasLt.so.13",
            "pip install",
        ],
    );

    wheel.add("", &wheel.1.join("nvidia/cu13/lib/libcublasLt.so.13"));
    wheel.add("", &wheel.1.join("nvidia/cublas/lib/libcublas.so.13"));
    assert_says(&cuda(), &["needs libcurand.so.10"]);
    let report = wheel.opdock().args(AFFINE).arg("--json").succeeds().json();
    assert_eq!(
        (&report["backend"], &report["device"]),
        (&json!("onnxruntime"), &json!("cpu"))
    );
    assert_says(
        &report["passed_over"][0].to_string(),
        &["needs libcurand.so.10"],
    );
    let named = wheel
        .opdock()
        .args(AFFINE)
        .args(["--provider", "CUDA"])
        .fails();
    assert_says(&named.stderr, &["needs libcurand.so.10"]);
}

#[test]
#[ignore = "needs onnxruntime-gpu; run by cargo xtask test-interop"]
fn a_provider_that_crashes_at_its_load_is_survived_and_one_that_needs_its_engine_says_so() {
    let wheel = GpuWheel::new();
    wheel.add(
        "__attribute__((constructor)) static void start(void) { __builtin_trap(); }",
        &wheel.provider(),
    );
    let run = wheel.opdock().args(AFFINE).succeeds();
    assert_says(
        &run.stderr,
        &["cannot load", "libonnxruntime_providers_cuda.so", "crashed"],
    );
    assert_says(&run.stdout, &["[[3. 7.]]"]);

    wheel.add(
        "void *Provider_GetHost(void); void *GetProvider(void) { return Provider_GetHost(); }",
        &wheel.provider(),
    );
    let checked = opdock().arg("check").arg(wheel.provider()).fails();
    assert_says(&checked.stderr, &["only ONNX Runtime can load"]);
}

#[test]
#[ignore = "needs three ONNX Runtimes; run by cargo xtask test-interop"]
fn a_build_can_be_named_for_one_kind_of_device_or_put_beside_the_program() {
    let wheel = GpuWheel::new();
    let mut named = wheel.opdock();
    named.env("OPDOCK_ONNXRUNTIME_CUDA_LIBRARY", installed("ORT_NEW"));
    let error = named.args(AFFINE).args(["--device", "cuda"]).fails().stderr;
    assert_says(
        &error,
        &["ONNX Runtime 1.32.0 has no cuda execution provider"],
    );

    let program = wheel.0.copy(env!("CARGO_BIN_EXE_opdock"), "app/opdock");
    let version = |broken: bool| {
        let mut doctor = Command::new(&program);
        let system = installed("ORT_OLD");
        let run = doctor
            .env_clear()
            .env("LD_LIBRARY_PATH", system.parent().unwrap())
            .args(["doctor", "--json"])
            .succeeds();
        assert_eq!(
            run.stderr.contains("instead of another build"),
            broken,
            "{}",
            run.stderr
        );
        run.json()["backends"][0]["version"].to_string()
    };
    let beside = wheel.0.copy(installed("ORT_NEW"), "app/libonnxruntime.so");
    assert_says(&version(false), &["1.32.0"]);
    wheel.add(
        "__attribute__((constructor)) static void start(void) { __builtin_trap(); }",
        &beside,
    );
    assert_says(&version(true), &["1.20.1"]);
}

#[test]
#[ignore = "needs the WebGPU provider and lavapipe; run by cargo xtask test-interop"]
fn a_provider_plugin_is_inspected_reported_and_used() {
    let (folder, provider) = (Folder::new(), installed("WEBGPU"));
    folder.write("affine.onnx", onnx::affine());
    let with = |age| {
        let mut command = on(age, &folder);
        command.arg("--plugin").arg(&provider);
        command
    };
    assert_says(
        &opdock().arg("inspect").arg(&provider).succeeds().stdout,
        &["kind: ONNX Runtime provider"],
    );
    assert!(providers(&mut with("NEW")).contains(&json!({ "name": "webgpu", "error": null })));
    for flags in [["--provider", "webGPU"], ["--device", "webgpu"]] {
        let report = with("NEW")
            .args(AFFINE)
            .args(flags)
            .arg("--json")
            .succeeds()
            .json();
        assert_eq!(
            report["placement"],
            json!([{ "provider": "webgpu", "nodes": 2 }])
        );
        assert_eq!(report["outputs"][0]["data"], json!([3.0, 7.0]));
    }
    assert_says(
        &with("OLD").args(AFFINE).fails().stderr,
        &["needs ONNX Runtime 1.23 or later"],
    );
    let mut whole_folder = on("NEW", &folder);
    whole_folder.arg("--plugin").arg(provider.parent().unwrap());
    assert_says(
        &whole_folder.args(AFFINE).succeeds().stderr,
        &["name the file itself"],
    );
    let mut no_driver = with("NEW");
    let all = providers(no_driver.env("VK_DRIVER_FILES", "absent.json"));
    assert!(
        all.iter()
            .any(|it| it["name"].to_string().contains("webgpu") && !it["error"].is_null()),
        "{all:?}"
    );
}

#[test]
#[ignore = "needs ONNX Runtime and its header; run by cargo xtask test-interop"]
fn a_custom_op_library_matches_python_and_one_for_a_newer_engine_is_survived() {
    let include = installed("ORT_INCLUDE");
    let flags = [
        "-std=c++17".as_ref(),
        "-isystem".as_ref(),
        include.as_os_str(),
    ];
    let (folder, library) = (
        Folder::new(),
        Cc::new("cpp/onnxruntime_ops.cpp")
            .cxx()
            .args(flags)
            .library("signs"),
    );
    let model = ModelBuilder::new()
        .input("x", Type::F32, &[-1, 3])
        .node(
            "ai.onnx.contrib::SplitSigns",
            &["x"],
            &["below", "above"],
            &[],
        )
        .output("below", Type::F32)
        .output("above", Type::F32);
    folder.write("model.onnx", model.build());
    python(
        folder.path(),
        "np.save('x', np.random.default_rng(1).normal(size=(5000, 3)).astype('f4'))",
    );
    let run = ["run", "model.onnx", "-i", "x=x.npy", "--out", "out"];

    assert_says(
        &on("NEW", &folder).args(run).fails().stderr,
        &["SplitSigns", "the custom-op library"],
    );
    on("NEW", &folder)
        .arg("--plugin")
        .arg(&library)
        .args(run)
        .succeeds();
    let compare = format!(
        "
import onnxruntime
options = onnxruntime.SessionOptions()
options.register_custom_ops_library({library:?})
below, above = onnxruntime.InferenceSession('model.onnx', options).run(None, {{'x': np.load('x.npy')}})
assert below.min() < 0 < above.max()
assert (below == np.load('out/below.npy')).all() and (above == np.load('out/above.npy')).all()"
    );
    python(folder.path(), &compare);
    let old = on("OLD", &folder)
        .arg("--plugin")
        .arg(&library)
        .args(run)
        .fails();
    assert_says(&old.stderr, &["libsigns.so", "crashed", "API version [24]"]);
}

#[test]
#[ignore = "needs scikit-learn; run by cargo xtask test-interop"]
fn scikit_learn_pipelines_with_text_and_zip_maps_match_python_as_onnx_and_as_ort() {
    let folder = Folder::new();
    let export = "
import onnxruntime, pickle
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
texts = ['a fine film', 'dull and slow', 'the plot is there', 'fine acting', 'slow dull plot', 'the film is there']
np.save('x', np.array(['fine fine plot', 'so dull', '', 'café film']))
for name, last, labels in [
    ('words', LogisticRegression(), ['good', 'bad', 'meh'] * 2),
    ('numbers', RandomForestClassifier(5, random_state=0), [10, -3, 7] * 2),
]:
    pipeline = make_pipeline(TfidfVectorizer(), last).fit(texts, labels)
    model = to_onnx(pipeline, initial_types=[('x', StringTensorType([None]))], target_opset=18,
                    options={TfidfVectorizer: {'locale': 'C.UTF-8'}})
    open(name + '.onnx', 'wb').write(model.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = name + '.ort'
    session = onnxruntime.InferenceSession(name + '.onnx', options)
    pickle.dump(session.run(None, {'x': np.load('x.npy')}), open(name + '.expected', 'wb'))";
    python(folder.path(), export);
    for name in ["words", "numbers"] {
        for (age, format) in [("NEW", "onnx"), ("OLD", "onnx"), ("NEW", "ort")] {
            let (model, out) = (format!("{name}.{format}"), format!("{name}-{age}-{format}"));
            let report = on(age, &folder)
                .args(["run", &model, "-i", "x=x.npy", "--json", "--out", &out])
                .succeeds()
                .json();
            assert_eq!(report["metadata"]["onnx.producer"], "skl2onnx");
            let compare = format!(
                "
import pickle
labels, maps = pickle.load(open('{name}.expected', 'rb'))
assert np.load('{out}/output_label.npy').tolist() == labels.tolist()
keys, rows = np.load('{out}/output_probability.keys.npy').tolist(), np.load('{out}/output_probability.npy')
assert sorted(keys) == sorted(maps[0]) and rows.shape == (4, 3)
assert abs(rows - [[each[key] for key in keys] for each in maps]).max() < 1e-6"
            );
            python(folder.path(), &compare);
        }
    }
}

#[test]
#[ignore = "needs ONNX Runtime; run by cargo xtask test-interop"]
fn a_timeout_ends_an_endless_run_on_either_backend() {
    let folder = Folder::new();
    folder.write("loop.onnx", onnx::looping());
    for backend in ["onnxruntime", "rten"] {
        let mut command = on("NEW", &folder);
        command.args([
            "run",
            "loop.onnx",
            "-ix=[1]",
            "-iturns=2000000000",
            "--timeout",
            "0.2",
            "--json",
        ]);
        assert_eq!(
            command.args(["--backend", backend]).fails().json()["error"]["code"],
            "timed_out"
        );
    }
}
