"""What `cargo xtask package python` runs in each new environment. Its argument is MiniLM's file."""

import inspect
import sys

import numpy as np

import opdock

lib = opdock.load_library("libdemo.so")
y = lib.scale_rows(np.ones((2, 3), np.float32), np.array([1, 10], np.float32), alpha=2.0)
assert y.tolist() == [[2, 2, 2], [20, 20, 20]] and "alpha" in inspect.signature(lib.scale_rows).parameters

tokens = np.array([[101, 7592, 2088, 102]])
inputs = {
    "input_ids": tokens,
    "attention_mask": np.ones_like(tokens),
    "token_type_ids": np.zeros_like(tokens),
}
hidden = opdock.load_model(sys.argv[1]).run(inputs)["last_hidden_state"]
assert hidden.shape == (1, 4, 384) and 0.1 < hidden.std() < 1

checked, report = opdock.check("libdemo.so"), opdock.doctor()
print(checked, report, sep="\n")
assert checked and report and opdock.__file__.startswith(sys.prefix)
