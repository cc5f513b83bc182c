//! The plugin's bindings beside ONNX Runtime's own header.
//!
//! The bindings' source is translated into static assertions in C++, so a new line is covered too.

use std::process::Command;

use opdock_fixtures::Folder;

const TABLE: &str = include_str!("../src/sys/table.rs");
const SYS: &str = include_str!("../src/sys/mod.rs");
const ELEMENT_TYPES: &str = include_str!("../src/element_types.rs");

/// The header's names for the types that are not ours with `Ort` before it.
const RENAMED: &[(&str, &str)] = &[
    ("Fault", "OrtStatus"),
    ("TensorInfo", "OrtTensorTypeAndShapeInfo"),
    ("CudaOptions", "OrtCUDAProviderOptionsV2"),
    ("DnnlOptions", "OrtDnnlProviderOptions"),
    ("RocmOptions", "OrtROCMProviderOptions"),
    ("TensorRtOptions", "OrtTensorRTProviderOptionsV2"),
    ("PathChar", "ORTCHAR_T"),
    ("c_void", "void"),
    ("()", "void"),
    ("c_char", "char"),
    ("c_int", "int"),
    ("bool", "bool"),
    ("f32", "float"),
    ("i32", "int32_t"),
    ("i64", "int64_t"),
    ("u32", "uint32_t"),
    ("u64", "uint64_t"),
    ("usize", "size_t"),
    ("T", "T"),
];

const PRELUDE: &str = "
#include <cstddef>
#include <type_traits>
#include <onnxruntime_c_api.h>

template <class R, class... A> using Fn = R (*)(A...);

// Whether our type may stand for theirs: the same, but with `int` for an enum.
template <class Ours, class Theirs> constexpr bool fits = std::is_same_v<Ours, Theirs> ||
    (std::is_same_v<Ours, int> && std::is_enum_v<Theirs>);
template <class O, class T> constexpr bool fits<O*, T*> =
    std::is_const_v<O> == std::is_const_v<T> && fits<std::remove_const_t<O>, std::remove_const_t<T>>;
template <class R, class... A, class S, class... B> constexpr bool fits<R(A...), S(B...)> = [] {
  if constexpr (sizeof...(A) == sizeof...(B)) return fits<R, S> && (fits<A, B> && ...);
  return false;
}();
template <class R, class... A, class S, class... B>
constexpr bool fits<R(A...), S(B...) noexcept> = fits<R(A...), S(B...)>;
// We keep the table as an array of pointers, and call no function that is `Unused`.
template <> constexpr bool fits<const void*, OrtApi> = true;
template <> constexpr bool fits<void, OrtApi> = true;
template <class T> constexpr bool is_function_pointer = std::is_function_v<std::remove_pointer_t<T>>;
";

#[test]
#[ignore = "needs ONNX Runtime's header; run by cargo xtask test-interop"]
fn the_bindings_agree_with_the_header() {
    compare(TABLE, SYS, ELEMENT_TYPES).unwrap_or_else(|errors| panic!("{errors}"));
}

#[test]
#[ignore = "needs ONNX Runtime's header; run by cargo xtask test-interop"]
fn each_kind_of_mistake_is_found() {
    let mistakes = [
        (" 9 Run(", " 11 Run(", "the place of Run"),
        (
            "ReleaseValue(Value)",
            "ReleaseValue(Session)",
            "the type of ReleaseValue",
        ),
        (
            "GetDimensions(*const TensorInfo, *mut i64, usize)",
            "GetDimensions(*const TensorInfo, *mut i64)",
            "the type of GetDimensions",
        ),
        (
            "GetTensorMutableData(*mut Value",
            "GetTensorMutableData(*const Value",
            "the type of GetTensorMutableData",
        ),
        (
            "(*const Fault) -> c_int",
            "(*const Fault) -> i64",
            "the type of GetErrorCode",
        ),
        (
            "ORT_FAIL: c_int = 1",
            "ORT_FAIL: c_int = 2",
            "the value of ORT_FAIL",
        ),
        (
            "pub(crate) KernelCompute: Unused,",
            "",
            "the place of CustomOp.KernelDestroy",
        ),
        (
            "GetName: Getter<",
            "GetName: GetterAt<",
            "the type of CustomOp.GetName",
        ),
        ("(DType::U4, 21)", "(DType::U4, 22)", "the code of U4"),
    ];
    let [table, sys, types] = [TABLE, SYS, ELEMENT_TYPES].map(|source| {
        (mistakes.iter()).fold(source.to_owned(), |source, (right, wrong, _)| {
            source.replace(right, wrong)
        })
    });
    let errors = compare(&table, &sys, &types).unwrap_err();
    for (.., expected) in mistakes {
        assert!(
            errors.contains(&format!("{expected} differs")),
            "{expected}:\n{errors}"
        );
    }
}

/// The error is what the compiler says.
fn compare(table: &str, sys: &str, element_types: &str) -> Result<(), String> {
    let [table, sys, element_types] = [table, sys, element_types].map(without_comments);
    let mut program = Program::default();
    program.aliases(&sys);
    program.functions(&table);
    program.constants(&sys);
    program.structs(&sys);
    program.element_types(&element_types);

    let include = opdock_fixtures::installed("ORT_INCLUDE");
    let folder = Folder::new();
    let output = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()))
        .args(["-std=c++17", "-fsyntax-only", "-I"])
        .arg(include)
        .arg(folder.write("bindings.cpp", format!("{PRELUDE}{}", program.text)))
        .output()
        .unwrap();
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
    }
}

#[derive(Default)]
struct Program {
    text: String,
    aliases: Vec<String>,
}

impl Program {
    fn require(&mut self, condition: String, subject: String) {
        self.text += &format!("static_assert({condition}, \"{subject} differs\");\n");
    }

    fn aliases(&mut self, sys: &str) {
        for rest in sys.split("type ").skip(1) {
            let (head, rest) = rest.split_once(" =").unwrap_or_default();
            let (name, template) = match head.strip_suffix("<T>") {
                Some(name) => (name, "template <class T>"),
                None => (head, ""),
            };
            if !name.is_empty() && name.chars().all(char::is_alphanumeric) && name != "PathChar" {
                let meaning = self.translate(rest.split_once(';').unwrap().0);
                self.text += &format!("{template} using {name} = {meaning};\n");
                self.aliases.push(name.to_owned());
            }
        }
    }

    fn functions(&mut self, table: &str) {
        for (head, rest) in table.match_indices("! {").map(|(at, _)| table.split_at(at)) {
            let kind = head.rsplit(char::is_whitespace).next().unwrap();
            let lines = inside(rest, '{', '}').0.split_terminator(';');
            for line in lines
                .map(str::trim)
                .filter(|line| kind != "opaque" && !line.is_empty())
            {
                let (place, function) = line.split_once(' ').unwrap();
                let (name, rest) = function.split_at(function.find('(').unwrap());
                let ours = self.translate(&match kind {
                    "owned" => format!("fn(*mut {}", &rest[1..]),
                    "fallible" => format!("fn{rest} -> *mut Fault"),
                    "plain" => format!("fn{rest}"),
                    _ => panic!("this test cannot read `{kind}!`"),
                });
                let offset = format!("offsetof(OrtApi, {name}) == {place} * sizeof(void*)");
                self.require(offset, format!("the place of {name}"));
                let fits = format!("fits<{ours}, decltype(OrtApi::{name})>");
                self.require(fits, format!("the type of {name}"));
            }
        }
    }

    fn constants(&mut self, sys: &str) {
        let module = inside(sys.split_once("mod code").unwrap().1, '{', '}').0;
        for rest in module.split(" const ").skip(1) {
            let (name, rest) = rest.split_once(':').unwrap();
            let value = inside(rest, '=', ';').0;
            self.require(format!("{name} == {value}"), format!("the value of {name}"));
        }
    }

    /// One of ours may end before theirs, as that of an earlier version does.
    fn structs(&mut self, sys: &str) {
        for rest in sys.split("#[repr(C)]").skip(1) {
            let (name, rest) = rest
                .split_once("struct ")
                .unwrap()
                .1
                .split_once(' ')
                .unwrap();
            // The macro for opaque types.
            if name.starts_with('$') {
                continue;
            }
            let (theirs, mut members) = (self.translate(name), String::new());
            let fields: Vec<_> = list(inside(rest, '{', '}').0)
                .into_iter()
                .map(|field| {
                    let (field, ty) = field
                        .trim_start_matches("pub(crate) ")
                        .split_once(':')
                        .unwrap();
                    members += &format!("{} {field}; ", self.translate(ty));
                    (field, ty.trim() == "Unused")
                })
                .collect();
            self.text += &format!("struct {name} {{ {members} }};\n");
            for (field, is_unused) in fields {
                let offset = format!("offsetof({name}, {field}) == offsetof({theirs}, {field})");
                self.require(offset, format!("the place of {name}.{field}"));
                let fits = match is_unused {
                    true => format!("is_function_pointer<decltype({theirs}::{field})>"),
                    false => {
                        format!("fits<decltype({name}::{field}), decltype({theirs}::{field})>")
                    }
                };
                self.require(fits, format!("the type of {name}.{field}"));
            }
        }
    }

    fn element_types(&mut self, source: &str) {
        let types = source
            .split_once("const TYPES")
            .unwrap()
            .1
            .split_once('=')
            .unwrap()
            .1;
        for entry in list(inside(types, '[', ']').0) {
            let (dtype, code) = inside(entry, '(', ')').0.split_once(',').unwrap();
            let dtype = dtype.trim_start_matches("DType::");
            let (relation, name) = match dtype {
                // It is newer than this header. A test of a newer library makes a tensor of it.
                "F8E8M0" => (">", "INT2".to_owned()),
                "F32" => ("==", "FLOAT".to_owned()),
                "F64" => ("==", "DOUBLE".to_owned()),
                "Str" => ("==", "STRING".to_owned()),
                "Bool" => ("==", "BOOL".to_owned()),
                "Bf16" => ("==", "BFLOAT16".to_owned()),
                _ => (
                    "==",
                    match dtype.split_at(1) {
                        ("I", bits) => format!("INT{bits}"),
                        ("U", bits) => format!("UINT{bits}"),
                        (_, rest) => format!("FLOAT{}", rest.to_uppercase()),
                    },
                ),
            };
            let condition = format!("{code} {relation} ONNX_TENSOR_ELEMENT_DATA_TYPE_{name}");
            self.require(condition, format!("the code of {dtype}"));
        }
    }

    /// A Rust type in C++.
    fn translate(&self, rust: &str) -> String {
        let rust = rust.trim().trim_end_matches(',');
        let rust = rust.trim_start_matches("unsafe extern \"system\" ");
        if let Some(target) = rust.strip_prefix("*const ") {
            format!("{} const*", self.translate(target))
        } else if let Some(target) = rust.strip_prefix("*mut ") {
            format!("{}*", self.translate(target))
        } else if rust.starts_with("fn(") {
            let (parameters, result) = inside(rust, '(', ')');
            let result = result.trim().strip_prefix("->").unwrap_or("()");
            let types = [result].into_iter().chain(list(parameters));
            let types: Vec<_> = types.map(|ty| self.translate(ty)).collect();
            format!("Fn<{}>", types.join(", "))
        } else if let Some((name, argument)) =
            rust.strip_suffix('>').and_then(|ty| ty.split_once('<'))
        {
            match (name, self.translate(argument)) {
                ("Option", function) => function,
                (name, argument) => format!("{name}<{argument}>"),
            }
        } else if let Some((_, theirs)) = RENAMED.iter().find(|(ours, _)| *ours == rust) {
            (*theirs).to_owned()
        } else if self.aliases.iter().any(|alias| alias == rust) {
            rust.to_owned()
        } else {
            format!("Ort{rust}")
        }
    }
}

fn without_comments(source: &str) -> String {
    let lines = source.lines().map(|line| line.split("//").next().unwrap());
    lines.collect::<Vec<_>>().join("\n")
}

/// What is between the first `open` and its `close`, and what follows.
fn inside(text: &str, open: char, close: char) -> (&str, &str) {
    let (text, mut depth) = (text.split_once(open).unwrap().1, 1);
    let is_end = |letter| {
        depth += i32::from(letter == open) - i32::from(letter == close);
        depth == 0
    };
    text.split_once(is_end).unwrap()
}

/// Splits at the commas that are outside all brackets.
fn list(text: &str) -> Vec<&str> {
    let (mut depth, mut previous) = (0, ' ');
    let items = text.split(|letter| {
        match (std::mem::replace(&mut previous, letter), letter) {
            (_, '(' | '<') => depth += 1,
            ('-', '>') => {}
            (_, ')' | '>') => depth -= 1,
            _ => {}
        }
        letter == ',' && depth == 0
    });
    items
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .collect()
}
