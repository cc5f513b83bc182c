//! A library that is no plugin, on the road that plugins take.
#![cfg(all(feature = "tvm-ffi", target_os = "linux"))]

use opdock::tvm_ffi::{self, Declaration};
use opdock::{AddError, AddOptions, Origin, Problem, State, View};
use opdock_fixtures::tvm_ffi::{kernels, runtime as runtime_library};
use opdock_fixtures::{Folder, c_sample};

use crate::plugins::{add, add_dir, add_with, bare, load, logged};

const ADD_ONE: &str = "ext::add_one(x: f32[n]) -> (y: f32[n])";

fn declaring(signatures: &[&str]) -> AddOptions {
    // SAFETY: it is our double of TVM FFI's runtime.
    let options = unsafe { AddOptions::new().library(runtime_library(&[])) };
    let declare = |signature: &&str| Declaration::new(signature).unwrap().function("add_one");
    signatures
        .iter()
        .map(declare)
        .fold(options, AddOptions::declare)
}

#[test]
fn tvm_ffi_kernels_are_a_module_like_a_plugin() {
    let (runtime, file) = (bare(), kernels(&[]));
    let plugin = add(&runtime, c_sample()).unwrap();
    let module = add_with(&runtime, &file, &declaring(&[ADD_ONE])).unwrap();
    assert_eq!(
        [plugin.kind().name(), module.kind().name()],
        ["plugin", "tvm-ffi"]
    );
    assert_eq!(
        (module.name(), module.origin()),
        ("kernels", Origin::File(file.clone()))
    );
    assert!(matches!(module.state(), State::Loaded));

    let (op, x) = (
        module.op("add_one").unwrap(),
        View::new(&[1.0f32, 2.0], &[2]).unwrap(),
    );
    let y = op.call().input(&x).run_one().unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [2.0, 3.0]);

    for overriding in [false, true] {
        let options = declaring(&[ADD_ONE]).overriding(overriding);
        assert_eq!(add_with(&runtime, &file, &options).unwrap(), module);
    }
    assert_eq!(runtime.modules(), [plugin, module]);
    assert!(runtime.shadowed().is_empty());

    // The process has TVM FFI's runtime by now, so `load` needs no options.
    let (undeclared, log) = logged(|| load(&bare(), &file).unwrap());
    assert!(
        undeclared.ops().is_empty() && log.contains("add_one, address"),
        "{log}"
    );
}

#[test]
fn a_conflict_registers_none_of_the_ops_and_is_listed_as_failed() {
    let (runtime, file) = (bare(), kernels(&[]));
    add_with(&runtime, &file, &declaring(&[ADD_ONE])).unwrap();
    let both = declaring(&["ext::increment(x: f32[n]) -> (y: f32[n])", ADD_ONE]);
    let error = add_with(&runtime, &file, &both).unwrap_err();
    assert!(matches!(error, AddError::Conflict(_)), "{error}");
    let unknown = runtime.op("ext::increment").unwrap_err().to_string();
    assert!(
        unknown.contains("libkernels.so, which was skipped"),
        "{unknown}"
    );
    assert_eq!(runtime.failed()[0].origin, Origin::File(file.clone()));

    let twice = add_with(&bare(), &file, &declaring(&[ADD_ONE, ADD_ONE])).unwrap_err();
    assert_eq!(Problem::of(&twice).code(), "conflict");
}

#[test]
fn an_adapters_error_keeps_its_type_and_its_remedy() {
    let error = add_with(&bare(), c_sample(), &declaring(&[ADD_ONE])).unwrap_err();
    let AddError::Adapter { cause, .. } = &error else {
        panic!("{error}")
    };
    assert!(matches!(
        cause.downcast_ref(),
        Some(tvm_ffi::Error::NoFunctions { .. })
    ));
    let problem = Problem::of(&error);
    assert!(problem.message().ends_with("exports no TVM FFI function"));
    assert_eq!(
        (problem.help().len(), error.path()),
        (1, Some(&*c_sample()))
    );
}

#[test]
fn any_file_name_gives_the_module_a_name() {
    let folder = Folder::new();
    for (file, name) in [("lib3D Ops_v2.x86.so", "dops_v2"), ("123.so", "tvm-ffi")] {
        let module = add_with(
            &bare(),
            folder.copy(kernels(&[]), file),
            &declaring(&[ADD_ONE]),
        );
        assert_eq!(module.unwrap().name(), name);
    }
}

#[test]
fn a_file_in_a_folder_counts_only_if_it_has_a_manifest() {
    let (runtime, folder) = (bare(), Folder::new());
    folder.copy(kernels(&["CRASHES"]), "libkernels.so");
    let outcomes = add_dir(&runtime, folder.path(), &declaring(&[ADD_ONE]));
    let error = outcomes[0].result.as_ref().unwrap_err();
    assert_eq!(Problem::of(error).code(), "not_a_plugin");
}

#[cfg(target_env = "gnu")]
#[test]
fn kernels_that_were_rebuilt_after_their_load_are_refused() {
    let (runtime, folder) = (bare(), Folder::new());
    let path = folder.copy(kernels(&[]), "k.so");
    add_with(&runtime, &path, &declaring(&[ADD_ONE])).unwrap();
    std::fs::rename(folder.copy(kernels(&["CRASHES"]), "next"), &path).unwrap();
    let error = add_with(&runtime, &path, &declaring(&[ADD_ONE]).overriding(true));
    assert_eq!(Problem::of(&error.unwrap_err()).code(), "stale");
}
