//! The guide's pages and `docs/interop.md` show only code that is compiled, and the guide shows what
//! its commands really print.
#![cfg(unix)]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use opdock::{DType, Runtime, Tensor, View};
use opdock_fixtures::{Folder, c_sample, cpp_plugin, rust_library, source};

fn read(path: &str) -> String {
    fs::read_to_string(source("..").join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// The line before each fenced block, its language and its text.
fn blocks(page: &str) -> Vec<(&str, &str, &str)> {
    let parts: Vec<_> = page.split("```").collect();
    let pairs = parts.chunks_exact(2).map(|pair| {
        (
            pair[0].lines().last().unwrap(),
            pair[1].split_once('\n').unwrap(),
        )
    });
    pairs
        .map(|(before, (language, text))| (before, language, text))
        .collect()
}

#[test]
fn all_code_is_an_excerpt_of_the_file_named_above_it() {
    let unindented = |text: &str| {
        text.lines()
            .map(str::trim_start)
            .collect::<Vec<_>>()
            .join("\n")
    };
    for page in [
        "docs/writing-plugins.md",
        "docs/gpu-kernels.md",
        "docs/interop.md",
    ] {
        let text = read(page);
        let code: Vec<_> = blocks(&text)
            .into_iter()
            .filter(|(_, language, _)| ["rust", "c", "cpp"].contains(language))
            .collect();
        assert!(!code.is_empty());
        for (before, _, excerpt) in code {
            let file = before
                .strip_prefix("<!-- ")
                .and_then(|rest| rest.strip_suffix(" -->"));
            let file = file.unwrap_or_else(|| {
                panic!("{page} has code with no <!-- FILE --> above it:\n{excerpt}")
            });
            assert!(
                unindented(&read(file)).contains(&unindented(excerpt)),
                "{page} has code that is not in {file}:\n{excerpt}"
            );
        }
    }
}

#[test]
fn the_guides_commands_print_what_it_shows() {
    let folder = Folder::new();
    folder.copy(rust_library("fixture-guide"), "libguide.so");
    folder.copy(c_sample(), "libsample.so");
    folder.copy(cpp_plugin("sample"), "libsample_cpp.so");
    let bin = Path::new(env!("CARGO_BIN_EXE_opdock")).parent().unwrap();
    let path = format!("{}:{}", bin.display(), env::var("PATH").unwrap());

    let page = read("docs/writing-plugins.md");
    let sessions: String = blocks(&page)
        .into_iter()
        .filter(|(_, language, _)| *language == "console")
        .map(|block| block.2)
        .collect();
    let steps: Vec<_> = sessions
        .split("$ ")
        .skip(1)
        .map(|step| step.split_once('\n').unwrap())
        .collect();
    assert!(steps.len() > 5);
    for (command, expected) in steps {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("{command} 2>&1")])
            .current_dir(folder.path());
        shell
            .env_clear()
            .env("PATH", &path)
            .env("OPDOCK_DEVICE", "cpu");
        assert_eq!(
            String::from_utf8(shell.output().unwrap().stdout).unwrap(),
            expected,
            "{command}"
        );
    }
}

#[test]
#[allow(unsafe_code, reason = "adding a plugin is unsafe")]
fn the_guides_caller_gets_what_it_shows() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Runtime::new()?;
    // SAFETY: it is our own fixture.
    unsafe { runtime.load(rust_library("fixture-guide")) }?;

    let a = View::new(&[3.0f32, -1.0], &[2])?;
    let b = View::new(&[0.0f32, 5.0], &[2])?;

    // `prepare` takes the `const` arguments, and each call of its result takes the others.
    let bucket = runtime.call("guide::bucket")?.input(&a).prepare()?;
    let y = bucket.call().input(&b).run_one()?;
    assert_eq!(y.as_slice::<i64>()?, [1, 2]);

    // An optional output is made only if it is wanted or supplied.
    let mut median = runtime.call("guide::median")?;
    let outputs = median.input_list([&*a, &*b, &*b]).want("low").run()?;
    assert_eq!(outputs[1].as_slice::<f32>()?, [0.0, -1.0]);

    // `run_into` fills the start of a buffer, and returns the shape of each output with a `?`.
    let mut buffer = Tensor::zeros(DType::F32, &[100])?;
    let mut positives = runtime.call("guide::positives")?;
    assert_eq!(positives.input(&a).output(&mut buffer).run_into()?, [[1]]);
    Ok(())
}
