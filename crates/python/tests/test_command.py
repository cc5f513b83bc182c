"""The `opdock` command, the projects that it makes, and the type stubs."""

import json
import os
import subprocess
import sys

from conftest import FIXTURES, crashing_plugin


def run(*arguments, cwd=FIXTURES):
    command = [sys.executable, "-m", *map(str, arguments)]
    variables = {**os.environ, "MYPYPATH": str(FIXTURES), "MYPY_CACHE_DIR": str(FIXTURES / "../mypy")}
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)


def test_the_command_has_trials_and_exit_statuses(tmp_path):
    called = run("opdock", "call", "--plugin", "libcdemo.so", "cdemo::clamp", "-i", "x=[7]", "--json")
    assert called.returncode == 0 and json.loads(called.stdout)["op"] == "cdemo::clamp"
    crashed = run("opdock", "check", crashing_plugin(tmp_path / "libcrash.so"))
    assert crashed.returncode == 1 and "SIGSEGV" in crashed.stderr
    misspelt = run("opdock", "chekc")
    assert misspelt.returncode == 2 and "Usage: opdock" in misspelt.stderr


def test_a_new_project_is_compared_with_numpy(tmp_path):
    project = tmp_path / "my-op"
    build = json.loads(run("opdock", "new", project, "--lang", "c", "--json").stdout)["build"]
    subprocess.run(build, shell=True, cwd=project, check=True)
    assert "6 passed" in run("pytest", cwd=project).stdout
    source = project / "plugin.c"
    source.write_text(source.read_text().replace("x[i] * by", "x[i] + by"))
    subprocess.run(build, shell=True, cwd=project, check=True)
    assert "4 failed" in run("pytest", cwd=project).stdout


def test_stubs_let_mypy_check_calls(tmp_path):
    for name in "forms", "probe", "probe_cpp":
        assert run("opdock", "bindgen", f"lib{name}.so", "--out", tmp_path / f"{name}.pyi").returncode == 0
    (tmp_path / "use.py").write_text("""from typing import cast
import numpy as np, opdock, probe, probe_cpp
from forms import FormsLibrary
lib, x = cast(FormsLibrary, opdock.load_library("libforms.so")), np.ones(2, np.float32)
values, places = lib.row_max(x)
lib.add_bias(x, lambda_=2.0)
lib.block_sums(x, group="4")
lib.gate([1.0])
opdock.load_model("m.onnx").run({"x": x}, timout=1)
""")
    printed = run("mypy", "--strict", "use.py", cwd=tmp_path).stdout
    faults = [
        line.split(":")[:2] for line in printed.splitlines() if ": error:" in line and "opdock/" not in line
    ]
    assert faults == [["use.py", "7"], ["use.py", "8"], ["use.py", "9"]], printed
