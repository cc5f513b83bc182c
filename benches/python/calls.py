"""The row `python`: a small call on NumPy arrays, through opdock's package and through TVM FFI's.

Its arguments are the two libraries of `kernels.cpp`. It exits with 3 if a ratio misses its target.
"""

import statistics
import sys
import timeit

import numpy as np
import tvm_ffi

import opdock

ROUNDS, CALLS, TARGET = 300, 1000, 1.0

# Each has the work, opdock's call, and the peer's forms, of which the fastest counts.
PAIRS = [
    (
        "From Python: three arrays and an attribute",
        "ours(x, scale, alpha=2.0, out=y)",
        ["theirs(x, scale, 2.0, y)"],
    ),
    (
        "The same, allocating the output",
        "y = ours(x, scale, alpha=2.0)",
        [
            "y = empty_like(x); theirs(x, scale, 2.0, y)",
            "y = empty(x.shape, x.dtype); theirs(x, scale, 2.0, y)",
            "y = from_dlpack(allocating(x, scale, 2.0))",
        ],
    ),
]


def timer(statement: str, names: dict[str, object]) -> timeit.Timer:
    """Checks the statement's result first."""
    x, scale = np.arange(32, dtype=np.float32).reshape(4, 8), np.arange(4, dtype=np.float32)
    names = {**names, "x": x, "scale": scale, "y": np.zeros_like(x)}
    exec(statement, names)  # noqa: S102
    assert np.array_equal(names["y"], 2 * x * scale[:, None]), statement
    return timeit.Timer(statement, globals=names)


def main() -> int:
    peer = tvm_ffi.load_module(sys.argv[2])
    names = {
        "ours": opdock.load_library(sys.argv[1]).scale_rows,
        "theirs": peer.scale_rows,
        "allocating": peer.scaled_rows,
        "empty": np.empty,
        "empty_like": np.empty_like,
        "from_dlpack": np.from_dlpack,
    }
    status = 0
    for work, ours, theirs in PAIRS:
        timers = [timer(statement, names) for statement in (ours, *theirs)]
        costs: list[list[float]] = [[] for _ in timers]
        for turn in range(ROUNDS):
            for place in range(len(timers)):
                side = (turn + place) % len(timers)
                costs[side].append(timers[side].timeit(CALLS) / CALLS * 1e9)
        best = min(costs[1:], key=statistics.median)
        low, ratio, high = statistics.quantiles(a / b for a, b in zip(costs[0], best, strict=True))
        times = f"{statistics.median(costs[0]):6.0f} ns {statistics.median(best):6.0f} ns"
        verdict = "meets" if ratio <= TARGET else "MISSES"
        print(
            f"{work:<44} {times}  {'TVM FFI':<30} {ratio:7.3f} ({low:.3f} to {high:.3f}) {verdict} {TARGET}"
        )
        status = status if ratio <= TARGET else 3
    return status


if __name__ == "__main__":
    sys.exit(main())
