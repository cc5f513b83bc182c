"""Times JAX on the transformer block of `fixtures/pjrt/cases.py`, whose inputs are in the one argument.

Each line of stdin is a form and a count, and is answered with the seconds that so many runs take.
"""

import json
import sys
import time
from pathlib import Path

import jax
import numpy as np
from cases import transformer_block

folder = Path(sys.argv[1])
described = json.loads((folder / "tensors.json").read_text())["inputs"]
on_host = [
    np.fromfile(folder / it["name"], np.float32).reshape(it["shape"])
    for it in described
]
on_device = jax.device_put(on_host)
jitted = jax.jit(transformer_block)
forms = {"jit": jitted, "compiled": jitted.lower(*on_device).compile()}

for line in sys.stdin:
    form, count = line.split()
    run, start = forms[form], time.perf_counter()
    for _ in range(int(count)):
        run(*on_device).block_until_ready()
    print(time.perf_counter() - start, flush=True)
