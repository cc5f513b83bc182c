//! `opdock.h`, as C and C++ compilers see it.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use opdock_abi::HEADER;
use opdock_fixtures::{Cc, Folder, source};

const STRICT: [&str; 4] = ["-pedantic", "-Wall", "-Wextra", "-Werror"];

#[test]
fn the_header_is_valid_c99_and_cxx_and_may_be_included_twice() {
    let folder = Folder::new();
    let file = folder.write("twice.c", "#include \"opdock.h\"\n#include \"opdock.h\"\nint main(void) { return (int)opdock_str(\"\").len; }\n");
    run(&Cc::new(&file).args(STRICT).args(["-std=c99"]).build("c99"));
    run(&Cc::new(&file)
        .cxx()
        .args(STRICT)
        .args(["-std=c++11"])
        .build("cxx11"));
    run(&Cc::new(&file)
        .cxx()
        .args(STRICT)
        .args(["-std=c++20"])
        .build("cxx20"));
}

#[test]
fn every_struct_has_the_same_layout_in_rust_and_in_compiled_c() {
    let structs = structs(HEADER);
    let names = |name: &str| structs.iter().any(|(known, _)| known == name);
    assert!(
        structs.len() >= 16
            && ["OpdockKernel", "OpdockOutput", "OpdockHost"].map(names) == [true; 3],
        "the header was not understood: {structs:?}"
    );
    let (mut c, mut rust) = (String::new(), String::new());
    for (name, fields) in &structs {
        let own = name
            .strip_prefix("Opdock")
            .filter(|rest| rest.starts_with("DL"))
            .unwrap_or(name);
        writeln!(
            c,
            "printf(\"{name} %zu %zu\\n\", sizeof({name}), _Alignof({name}));"
        )
        .unwrap();
        writeln!(
            rust,
            "println!(\"{name} {{}} {{}}\", size_of::<{own}>(), align_of::<{own}>());"
        )
        .unwrap();
        for field in fields {
            writeln!(c, "printf(\"{name}.{field} %zu %zu\\n\", offsetof({name}, {field}), sizeof((({name} *)0)->{field}));").unwrap();
            writeln!(rust, "println!(\"{name}.{field} {{}} {{}}\", offset_of!({own}, {field}), width(|it: &{own}| unsafe {{ &it.{field} }}));").unwrap();
        }
    }
    let folder = Folder::new();
    let c = folder.write(
        "layout.c",
        format!("#include <stdio.h>\n#include \"opdock.h\"\nint main(void) {{\n{c}}}\n"),
    );
    let from_c = run(&Cc::new(c).build("layout"));
    let prelude = "use opdock_abi::*; use std::mem::offset_of;\nfn width<S, F>(_: fn(&S) -> &F) -> usize { size_of::<F>() }";
    let rust = folder.write("layout.rs", format!("{prelude}\nfn main() {{\n{rust}}}\n"));
    let library = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs");
    rustc(
        folder.path(),
        &library,
        &["--crate-type=rlib", "--crate-name=opdock_abi"],
    );
    rustc(
        folder.path(),
        &rust,
        &["--extern=opdock_abi=libopdock_abi.rlib"],
    );
    assert_eq!(run(&folder.path().join("layout")), from_c);

    // A field that grew into trailing padding would lie inside an older writer's `size`.
    let numbers = |key: &str| -> Vec<usize> {
        let line = from_c
            .lines()
            .find(|line| line.split(' ').next() == Some(key))
            .unwrap();
        line.split(' ')
            .skip(1)
            .map(|number| number.parse().unwrap())
            .collect()
    };
    for (name, fields) in structs.iter().filter(|(_, fields)| fields[0] == "size") {
        let end: usize = numbers(&format!("{name}.{}", fields.last().unwrap()))
            .iter()
            .sum();
        assert_eq!(end, numbers(name)[0], "{name} ends in padding");
    }
}

#[test]
fn the_header_keeps_every_field_and_constant_of_abi_1_0() {
    let frozen = source("abi-1.0/opdock.h");
    let text = std::fs::read_to_string(&frozen).unwrap();
    let mut values = Vec::new();
    for (name, fields) in structs(&text) {
        if fields[0] != "size" {
            values.push(format!("sizeof({name})"));
        }
        for field in fields {
            values.extend([
                format!("offsetof({name}, {field})"),
                format!("sizeof((({name} *)0)->{field})"),
            ]);
        }
    }
    let constants = text
        .lines()
        .filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    let constants =
        constants.filter(|(name, value)| value.parse::<i64>().is_ok() && !name.ends_with("_MINOR"));
    values.extend(constants.map(|(name, _)| name.to_owned()));
    assert!(
        values.len() > 300,
        "the header was not understood: {values:?}"
    );

    let body: String = values
        .iter()
        .map(|value| format!("printf(\"{value} = %ld\\n\", (long)({value}));\n"))
        .collect();
    let folder = Folder::new();
    let [then, now] = [frozen.as_path(), Path::new("opdock.h")].map(|header| {
        let code =
            format!("#include <stdio.h>\n#include {header:?}\nint main(void) {{\n{body}}}\n");
        run(&Cc::new(folder.write("values.c", code)).build("values"))
    });
    assert_eq!(then, now);
}

/// Each struct and union that the header defines, with its fields.
fn structs(header: &str) -> Vec<(String, Vec<String>)> {
    let code: String = header
        .split("/*")
        .map(|part| part.split_once("*/").map_or(part, |(_, code)| code))
        .collect();
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let field = |declaration: &str| match declaration.split_once("(*") {
        Some((_, function)) => function.split(')').next().map(str::to_owned),
        None => declaration
            .split('[')
            .next()?
            .split(|c| !is_word(c))
            .rfind(|word| !word.is_empty())
            .map(str::to_owned),
    };
    let definitions = code.split("typedef ").filter_map(|rest| {
        let (name, body) = rest
            .strip_prefix("struct ")
            .or(rest.strip_prefix("union "))?
            .split_once(" {")?;
        let fields = body.split_once('}')?.0.split(';').filter_map(field);
        name.chars()
            .all(is_word)
            .then(|| (name.to_owned(), fields.collect()))
    });
    definitions.collect()
}

fn rustc(folder: &Path, file: &Path, args: &[&str]) {
    let mut command = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    opdock_fixtures::printed_by(
        command
            .current_dir(folder)
            .args(["--edition=2024", "--cap-lints=allow"])
            .args(args)
            .arg(file),
    );
}

fn run(program: &Path) -> String {
    opdock_fixtures::printed_by(&mut Command::new(program))
}
