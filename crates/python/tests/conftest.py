"""What the tests share. `interop_python.rs` builds the fixtures, and names their folder."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import opdock

FIXTURES = Path(os.environ["OPDOCK_TEST_FIXTURES"])
SOURCES = Path(__file__).resolve().parents[3] / "fixtures"
INCLUDE = SOURCES.parent / "crates/abi/include"


def library(name):
    return opdock.load_library(FIXTURES / f"lib{name}.so")


def f32(values):
    import numpy

    return numpy.array(values, numpy.float32)


def cc(output, *arguments, code=None):
    """Builds a shared library."""
    source = ["-x", "c", "-", "-x", "none"] if code else []
    command = ["cc", "-shared", "-fPIC", "-I", INCLUDE, "-o", output, *source, *arguments]
    subprocess.run(command, input=code, text=True, check=True)
    return output


def crashing_plugin(path):
    return cc(path, SOURCES / "c/sample.c", SOURCES / "broken/constructor.c", "-DBEHAVIOUR=follow_null")


def python(code, *arguments, **variables):
    """What a script prints in a new interpreter, which must exit cleanly."""
    script = "import sys, numpy as np, opdock\n" + textwrap.dedent(code)
    command = [sys.executable, "-c", script, *map(str, arguments)]
    options = {"cwd": FIXTURES, "env": {**os.environ, **variables}, "timeout": 200}
    ended = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout.strip()


@pytest.fixture
def demo():
    return library("demo")


@pytest.fixture
def forms():
    return library("forms")


@pytest.fixture
def probe():
    return library("probe")


class Foreign:
    """A tensor of some other library, which speaks only the DLPack from before 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
