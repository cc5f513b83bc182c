//! The command line against NumPy and Python's safetensors.

mod peers;

use std::fs;
use std::process::Command;

use opdock_fixtures::Folder;
use peers::driver::{Run, echo, opdock};
use peers::python;

fn copier(folder: &Folder) -> impl Fn(&str) -> Command {
    let plugin = echo();
    move |file| {
        let mut command = opdock();
        command.args([
            "call",
            "echo::copy",
            "-i",
            &format!("x={file}"),
            "--no-trial",
            "--plugin",
        ]);
        command.arg(&plugin).current_dir(folder.path());
        command
    }
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn softmax_matches_numpy() {
    let folder = Folder::new();
    for (dtype, tolerance) in [("f4", "1e-6"), ("f8", "1e-14")] {
        let save = format!(
            "np.save('x.npy', np.random.default_rng(1).normal(90, 9, (3, 5, 257)).astype('{dtype}'))"
        );
        python(folder.path(), &save);
        let arguments = ["call", "base::softmax", "-i", "x=x.npy", "--out", "out"];
        opdock()
            .args(arguments)
            .current_dir(folder.path())
            .succeeds();
        let compare = format!(
            "
x, y = np.load('x.npy'), np.load('out/y.npy')
e = np.exp(x - x.max(-1, keepdims=True))
assert (y.dtype, y.shape) == (x.dtype, x.shape)
error = abs(y - e / e.sum(-1, keepdims=True)).max()
assert error < {tolerance}, error
print(x.dtype, 'differs from NumPy by at most', error)"
        );
        print!("{}", python(folder.path(), &compare));
    }
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn numpy_reads_back_every_form_that_it_writes() {
    let folder = Folder::new();
    let files = python(
        folder.path(),
        "
import itertools
rng = np.random.default_rng(2)
types = 'b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 U3'.split()
shapes = [(), (0,), (2, 0, 3), (5,), (2, 3, 4)]
for n, form in enumerate(itertools.product(types, '<>', 'CF', shapes, [1, 2, 3])):
    kind, endian, order, shape, version = form
    dtype = np.dtype(endian + kind)
    raw = rng.integers(0, 2 if kind == 'b1' else 256, int(np.prod(shape)) * dtype.itemsize, 'u1')
    if kind == 'U3':
        raw = rng.choice([0, 97, 0xe9, 0x540d, 0x1f600], raw.size // 4).astype(endian + 'u4')
    with open(f'{n}.npy', 'wb') as file:
        np.lib.format.write_array(file, raw.view(dtype).reshape(shape, order=order), (version, 0))
    print(f'{n}.npy')",
    );
    let copy = copier(&folder);
    for file in files.lines() {
        copy(file)
            .args(["--out", &format!("{file}.out")])
            .succeeds();
    }
    let compared = python(
        folder.path(),
        "
import glob
files = glob.glob('*.npy')
for file in files:
    x, y = np.load(file), np.load(file + '.out/y.npy')
    x = x if x.dtype.isnative else x.byteswap().view(x.dtype.newbyteorder())
    if x.dtype.kind == 'U':
        x = np.array(x.tolist(), str).reshape(x.shape)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes()), file
print(len(files))",
    );
    assert_eq!(compared.trim(), "900");
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn strings_stay_text_in_files_in_json_and_on_the_terminal() {
    let folder = Folder::new();
    let texts = ["caf\u{e9} \u{1f600}", "", "a\0b\n", "\x1b[2J\u{9b}\u{202e}"];
    folder.write("texts.json", serde_json::json!(texts).to_string());
    let load = "import json\nx = np.array(json.load(open('texts.json', encoding='utf-8')))\n";
    let save = "
np.save('little.npy', x)
np.save('big.npy', x.astype(x.dtype.newbyteorder('>')))
np.save('bytes.npy', np.char.encode(x, 'utf-8'))
np.save('objects.npy', x.astype(object))
np.save('remedied.npy', x.astype(object).astype(str))";
    python(folder.path(), &format!("{load}{save}"));
    let copy = copier(&folder);
    assert!(copy("objects.npy").fails().stderr.contains("astype(str)"));
    for file in ["little.npy", "big.npy", "bytes.npy", "remedied.npy"] {
        let [json, printed] = [&["--json"][..], &[]].map(|flags| copy(file).args(flags).succeeds());
        assert_eq!(json.json()["outputs"][0]["data"], serde_json::json!(texts));
        for text in [json.stdout, printed.stdout] {
            let is_raw = text.contains(['\0', '\x1b', '\u{9b}', '\u{202e}']);
            assert!(text.contains(texts[0]) && !is_raw, "{text:?}");
        }
        copy(file).args(["--out", "."]).succeeds();
        let compare = "y = np.load('y.npy')\nassert y.dtype == x.dtype and (y == x).all(), y";
        python(folder.path(), &format!("{load}{compare}"));
    }
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn outputs_are_printed_as_numpy_prints_them() {
    let folder = Folder::new();
    let files = python(
        folder.path(),
        "
import itertools
rng = np.random.default_rng(3)
arrays = [np.array(values, dtype) for dtype in ['f2', 'f4', 'f8'] for values in [
    2.5, [], [0, -0.0], [np.nan, 1], [-np.inf, np.inf], [1e-5, np.nan, 1], [0.1, 100.25], [1, 2000]]]
arrays += [np.array(values) for values in [True, -7, [1e100, 1e-3], [1e7, 2e7], [0.999999999, 2]]]
arrays += [np.array(values, dtype) for dtype in ['c8', 'c16'] for values in [
    2j, 0.1 - 20j, [0, -1j], [1 + 2.5j, np.nan - 10j, complex(1, np.inf)], [1e-7 + 1j, 3 - 200.5j]]]
arrays += [np.array(values) for values in [
    'a b', ['', 'it\\'s', '\\'\"', 'a\\\\b\\n\\x1b'], [['caf\\xe9'] * 30] * 2, ['word'] * 1001]]
for shape in [(4,), (40,), (1001,), (3, 20), (2, 2, 3), (7, 200), (8, 2, 70), (2, 1, 2, 30)]:
    arrays += [rng.random(shape) < 0.5, rng.integers(-999, 99999, shape)]
    arrays += [(rng.normal(size=shape) + 1j * rng.uniform(-9, 9, shape)).astype(c) for c in ['c8', 'c16']]
    for dtype, scale in itertools.product(['f2', 'f4', 'f8'], [1e-3, 1, 1e3]):
        arrays += [(x * scale).astype(dtype) for x in [rng.normal(size=shape), rng.uniform(1, 9, shape)]]
for n, x in enumerate(arrays):
    np.save(f'{n}.npy', x)
    with open(f'{n}.npy.txt', 'w') as file:
        print(x, file=file)
    print(f'{n}.npy')",
    );
    let copy = copier(&folder);
    for file in files.lines() {
        let stdout = copy(file).succeeds().stdout;
        let (title, ours) = stdout.split_once('\n').unwrap();
        let theirs = fs::read_to_string(folder.path().join(format!("{file}.txt"))).unwrap();
        assert!(ours == theirs, "{file}, {title}\n{ours}\n{theirs}");
    }
    assert_eq!(files.lines().count(), 219);
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn what_numpy_saves_that_is_no_tensor_is_refused_by_name() {
    let folder = Folder::new();
    python(
        folder.path(),
        "
np.save('pickled.npy', np.array([{}, None]))
np.save('structured.npy', np.zeros(2, [('\\u540d', 'f4'), ('b', [('c', 'i2', (2,))])]))
np.save('byte strings.npy', np.array([b'caf\\xe9']))
np.save('dates.npy', np.zeros(2, 'datetime64[D]'))
np.savez('pickled.npz', x=np.array([{}, None]))
with open('trailing.npy', 'wb') as file:
    np.save(file, np.zeros(2))
    np.save(file, np.ones(2))",
    );
    let copy = copier(&folder);
    for entry in fs::read_dir(folder.path()).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let stderr = copy(&file).fails().stderr;
        let (_, cause) = stderr.split_once(&file).unwrap();
        assert!(cause.contains(file.split('.').next().unwrap()), "{stderr}");
    }
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn numpys_archives_and_printed_arrays_are_read() {
    let folder = Folder::new();
    python(
        folder.path(),
        "
x = np.float16([[1, -2.5]])
np.savez('plain.npz', x)
np.savez_compressed('packed.npz', w=np.zeros(3), x=x)
print(repr(x), file=open('printed.txt', 'w'))",
    );
    let copy = copier(&folder);
    for file in ["plain.npz", "packed.npz", "printed.txt"] {
        let printed = copy(file).succeeds().stdout;
        assert_eq!(printed, "y: f16[1, 2]\n[[ 1.  -2.5]]\n");
    }
}

#[test]
#[ignore = "needs Python's safetensors; run by cargo xtask test-interop"]
fn safetensors_cross_in_both_directions() {
    let folder = Folder::new();
    python(
        folder.path(),
        "
from safetensors.numpy import save_file
save_file({'x': np.float16([[1, 2]]), 'layer.0:w': np.int64([7]), 'z': np.zeros(0), 'c': np.complex64([1 - 2j])}, 'm.safetensors', {'a': 'b'})",
    );
    let copy = copier(&folder);
    assert_eq!(
        copy("m.safetensors").succeeds().stdout,
        "y: f16[1, 2]\n[[1. 2.]]\n"
    );
    assert_eq!(
        copy("m.safetensors:layer.0:w").succeeds().stdout,
        "y: i64[1]\n[7]\n"
    );
    assert_eq!(
        copy("m.safetensors:c").succeeds().stdout,
        "y: c64[1]\n[1.-2.j]\n"
    );
    for (literal, dtype, bytes) in [
        ("bf16:[1,-2]", "BF16", "803f00c0"),
        ("f8e4m3fn:[1,-2]", "F8_E4M3", "38c0"),
        ("f8e5m2:[1,-2]", "F8_E5M2", "3cc0"),
        ("f8e8m0:[1,2]", "F8_E8M0", "7f80"),
        ("f4e2m1:[1,-2]", "F4", "c2"),
    ] {
        copy(literal).args(["--out", "."]).succeeds();
        let check = format!(
            "
import safetensors
[(name, y)] = safetensors.deserialize(open('y.safetensors', 'rb').read())
assert (name, y['dtype'], y['shape'], y['data'].hex()) == ('y', '{dtype}', [2], '{bytes}'), y"
        );
        python(folder.path(), &check);
    }
}
