//! Real DLLs, built by Microsoft's compiler.

use std::fs;

use opdock_dynlib::{Trial, check};

use crate::harness::{assert_says, open_after};

#[test]
#[ignore = "needs ONNX Runtime's wheel; run by cargo xtask test-platforms"]
fn no_dll_of_onnx_runtime_is_refused() {
    let engine = opdock_fixtures::installed("ORT_NEW");
    let files = fs::read_dir(engine.parent().unwrap()).unwrap();
    let (mut dlls, mut modules) = (0, 0);
    for path in files.map(|file| file.unwrap().path()) {
        match path.extension().and_then(|it| it.to_str()) {
            Some("dll") => {
                assert_eq!(check(&path).unwrap(), []);
                let library = open_after(Trial::this_program(), &path).unwrap();
                assert_eq!(library.warnings(), []);
                dlls += 1;
            }
            Some("pyd") => {
                assert_says(&check(&path).unwrap_err(), &["python312.dll"]);
                modules += 1;
            }
            _ => {}
        }
    }
    assert_eq!((dlls, modules), (2, 1));
}
