//! `opdock.hpp`, as a compiler sees it. The facade's tests call ops that are written on it.

use std::panic::catch_unwind;
use std::process::Command;

use opdock_fixtures::{Cc, Folder, printed_by};

#[test]
fn every_feature_compiles_under_stricter_warnings_and_a_later_standard() {
    let stricter = ["-std=c++20", "-Wshadow", "-Wconversion", "-fno-rtti", "-c"];
    let probe = Cc::new("cpp/probe.cpp").strict_cxx().args(stricter);
    assert!(probe.build("probe.o").exists());
}

#[test]
#[cfg(unix)]
fn a_plugin_of_abi_1_0_reads_nothing_that_a_host_of_that_version_lacks() {
    let program = Cc::new("cpp/old_host.cpp").strict_cxx().build("old_host");
    assert_eq!(
        printed_by(&mut Command::new(program)),
        "threads 1, wanted\nstatus 0, y = 2 4\n\
         a letter needs `abi: 1.1` in the manifest\nstatus 1, y = 2 4\nwrites_all 1\n"
    );
}

#[test]
fn a_function_that_does_not_fit_its_signature_does_not_compile() {
    // Each is a function, a signature's inputs and outputs, what follows the op, and the message.
    let mistakes = [
        "void @(Tensor<float>) | (x: f32[n]) -> () | | is read-only",
        "void @(Tensor<const float>) | () -> (y: f32[1]) | | is written",
        "void @(Tensor<const float>) | (strided x: f32[n]) -> () | | must be taken as a Strided",
        "void @(Tensor<const float>) | (x?: f32[n]) -> () | | is a std::optional",
        "void @(Tensor<const float>) | (x: [f32[_]; n]) -> () | | is a std::vector",
        "void @(double) | (x: f32[]) -> () | | a tensor as an attribute",
        "void @(Deferred<float>) | (mut x: f32[n]) -> () | | only an output can be Deferred",
        "void @(double) | () -> () | | has more parameters",
        "void @() | (*, by: float) -> () | | has fewer parameters",
        "int @() | () -> () | | and the others nothing",
        "void @(State<int>) | () -> () | | a State comes from",
        "void @() | (const w: f32[n]) -> () | | only a `prepare` can take",
        "void @() | () -> () | .check<@>() | need `abi: 1.1`",
    ];
    let (mut code, mut ops, mut expected) = (String::new(), Vec::new(), Vec::new());
    for (number, mistake) in mistakes.iter().enumerate() {
        let mistake = mistake.replace('@', &format!("f{number}"));
        let parts: Vec<_> = mistake.split('|').map(str::trim).collect();
        code += &format!("{};\n", parts[0]);
        ops.push(format!(r#"op<f{number}>("a::b{}"){}"#, parts[1], parts[2]));
        expected.push(parts[3].to_owned());
    }
    let errors = errors_of(&code, &ops.join(",\n"));
    for message in expected {
        let is_it = |line: &str| line.contains("error") && line.contains(&message);
        assert!(errors.lines().any(is_it), "no `{message}` in:\n{errors}");
    }

    let op = r#"op<f>("a::b(x: f32[n]) -> ()")"#;
    let errors = errors_of("void f(Tensor<const float> x) { x[0] = 1; }", op);
    assert!(errors.contains("x[0] = 1"), "{errors}");
    let op = format!(r#"{op}.writes_all("x")"#);
    let errors = errors_of("void f(Tensor<const float>);", &op);
    assert!(errors.contains("is not an output"), "{errors}");
}

fn errors_of(code: &str, ops: &str) -> String {
    let folder = Folder::new();
    let source = format!(
        "#include \"opdock.hpp\"\nusing namespace opdock;\n{code}\nOPDOCK_PLUGIN(a, \"abi: 1.0\", {ops})\n"
    );
    let build = Cc::new(folder.write("mistakes.cpp", source)).strict_cxx();
    let failure = catch_unwind(|| build.args(["-c"]).build("mistakes.o")).unwrap_err();
    *failure.downcast().unwrap()
}
