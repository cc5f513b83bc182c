//! A real model through `opdock run`, against ONNX Runtime in Python.

mod peers;

use opdock_fixtures::{Folder, installed};
use peers::driver::{Run, opdock};
use peers::python;

#[test]
#[ignore = "needs MiniLM and Python's onnxruntime; run by cargo xtask test-interop"]
fn minilm_matches_onnxruntime() {
    let folder = Folder::new();
    python(
        folder.path(),
        "
ids = np.random.default_rng(4).integers(1000, 30000, (2, 12), np.int64)
ids[:, 0], ids[0, -1], ids[1, 7], ids[1, 8:] = 101, 102, 102, 0
np.save('ids.npy', ids)
np.save('mask.npy', (ids != 0).astype(np.int64))
np.save('types.npy', np.zeros_like(ids))",
    );
    let inputs = "-i input_ids=ids.npy -i attention_mask=mask.npy -i token_type_ids=types.npy";
    let mut command = opdock();
    command
        .arg("run")
        .arg(installed("MINILM"))
        .args(inputs.split(' '));
    let report = command
        .args(["--out", "out", "--json"])
        .current_dir(folder.path())
        .succeeds()
        .json();
    let compared = python(
        folder.path(),
        "
import os, onnxruntime
files = dict(input_ids='ids.npy', attention_mask='mask.npy', token_type_ids='types.npy')
session = onnxruntime.InferenceSession(os.environ['OPDOCK_TEST_MINILM'])
[expected] = session.run(None, {name: np.load(file) for name, file in files.items()})
found = np.load('out/last_hidden_state.npy')
assert (found.dtype, found.shape) == (expected.dtype, (2, 12, 384))
error = abs(found - expected).max()
assert error < 1e-4, error
print('differs from onnxruntime', onnxruntime.__version__, 'by at most', error)",
    );
    print!("{} {compared}", report["backend"]);
}
