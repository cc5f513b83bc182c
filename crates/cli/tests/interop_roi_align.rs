//! A real kernel in C++, called from the command line, against a reference in NumPy.

mod peers;

use opdock_fixtures::{Folder, cpp_plugin};
use peers::driver::{Run, opdock};
use peers::python;

/// Boxes inside the image, across its edges, outside it, empty, and inside out.
const INPUTS: &str = "
rng = np.random.default_rng(1)
corners = rng.uniform(-8, 30, (40, 2))
boxes = np.hstack([corners, corners + rng.uniform(0, 25, (40, 2))])
odd = [[0, 0, 34, 26], [5, 5, 5, 5], [20, 18, 6, 4], [-40, -40, -20, -20], [33, 25, 60, 60]]
boxes = np.vstack([boxes, odd])
rois = np.hstack([rng.integers(0, 2, (len(boxes), 1)), boxes])
np.save('x.npy', rng.normal(size=(2, 3, 13, 17)).astype(dtype))
np.save('rois.npy', rois.astype(dtype))";

/// It takes each sample by itself, where the kernel treats the two axes apart.
const REFERENCE: &str = "
x, rois, y = np.load('x.npy'), np.load('rois.npy'), np.load('out/y.npy')
assert y.dtype == x.dtype
x, rois = x.astype('f8'), rois.astype('f8')
h, w = x.shape[2:]

def sample(image, row, column):
    if not (-1 <= row <= h and -1 <= column <= w):
        return 0
    down = np.maximum(1 - abs(np.arange(h) - np.clip(row, 0, h - 1)), 0)
    across = np.maximum(1 - abs(np.arange(w) - np.clip(column, 0, w - 1)), 0)
    return (image * np.outer(down, across)).sum((1, 2))

expected = np.zeros((len(rois), x.shape[1], ph, pw))
for r, roi in enumerate(rois):
    left, top, right, bottom = roi[1:] * scale - (0.5 if aligned else 0)
    extent = np.array([bottom - top, right - left])
    size = (extent if aligned else np.maximum(extent, 1)) / (ph, pw)
    grid = (samples, samples) if samples > 0 else tuple(np.ceil(size).clip(0).astype(int))
    for i, j, a, b in np.ndindex(ph, pw, *grid):
        row, column = top + (i + (a + 0.5) / grid[0]) * size[0], left + (j + (b + 0.5) / grid[1]) * size[1]
        expected[r, :, i, j] += sample(x[int(roi[0])], row, column) / np.prod(grid)
assert y.shape == expected.shape and abs(expected).max() > 1
error = abs(y - expected).max()
assert error < tolerance, error
print(dtype, 'differs from NumPy by at most', error)";

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn roi_align_matches_numpy() {
    for (dtype, tolerance) in [("f4", 2e-5), ("f8", 1e-13)] {
        for (samples, aligned) in [(2, true), (3, false), (0, true), (-1, false)] {
            let folder = Folder::new();
            let numbers = ["ph=3", "pw=4", "scale=0.5", &format!("samples={samples}")];
            let settings = format!(
                "{}; aligned={}; dtype='{dtype}'; tolerance={tolerance}",
                numbers.join("; "),
                u8::from(aligned)
            );
            python(folder.path(), &format!("{settings}{INPUTS}"));
            opdock()
                .args(["call", "torchvision::roi_align", "--out", "out"])
                .args(["-i", "x=x.npy", "-i", "rois=rois.npy"])
                .args(numbers.iter().flat_map(|&number| ["-a", number]))
                .args(["-a", &format!("aligned={aligned}"), "--plugin"])
                .arg(cpp_plugin("roi_align"))
                .current_dir(folder.path())
                .succeeds();
            let report = python(folder.path(), &format!("{settings}{REFERENCE}"));
            print!("{report}");
        }
    }
}
