"""Loading libraries, and saying why one does not load."""

import ctypes
import importlib
import importlib.machinery
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opdock
from conftest import FIXTURES, SOURCES, cc, crashing_plugin, f32, python


def needing_a_lost_library(path):
    lost = cc(path.with_name("liblost.so"), code="int lost;")
    cc(path, "-L", path.parent, "-llost", code="extern int lost; int get(void) { return lost; }")
    lost.unlink()
    return path


def test_the_same_file_gives_the_same_object(demo, tmp_path, monkeypatch):
    (tmp_path / "alias.so").symlink_to(FIXTURES / "libdemo.so")
    monkeypatch.chdir(tmp_path)
    assert opdock.load_library("alias.so") is demo


def test_a_folder_gives_its_plugins_and_warns_of_a_broken_one(tmp_path, caplog):
    for name in "libdemo.so", "libforms.so":
        shutil.copy(FIXTURES / name, tmp_path)
    crashing_plugin(tmp_path / "libcrash.so")
    runtime = opdock.Runtime()
    both = runtime.load_library(tmp_path)
    assert "scale_rows" in both and "gate" in both and "clamp" not in both
    assert "libcrash.so" in caplog.text and runtime.load_library(tmp_path) is both


def test_what_is_no_library_is_an_error_with_a_code(tmp_path):
    def code(path):
        with pytest.raises(opdock.LoadError) as failure:
            opdock.load_library(path)
        return failure.value.code

    assert code(tmp_path / "absent.so") == code(tmp_path) == code("") == "not_found"
    assert code(cc(tmp_path / "libplain.so", code="int x;")) == code(tmp_path) == "not_a_plugin"


def test_a_crash_while_loading_is_an_exception(tmp_path):
    with pytest.raises(opdock.LoadError, match="SIGSEGV") as failure:
        opdock.Runtime().load_library(crashing_plugin(tmp_path / "libcrash.so"))
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (type(copy), copy.code, str(copy)) == (opdock.LoadError, "crashed", str(failure.value))
    assert copy.help and str(copy).endswith(copy.help.splitlines()[-1])


def test_taken_names_are_refused_unless_overridden(tmp_path):
    source = (SOURCES / "c/sample.c").read_text().replace("version: ", "version: 9")
    runtime, newer = opdock.Runtime(), cc(tmp_path / "libnewer.so", code=source)
    runtime.load_library(FIXTURES / "libcdemo.so")
    with pytest.raises(opdock.LoadError, match="override=True"):
        runtime.load_library(newer)
    assert runtime.load_library(newer, override=True).clamp(f32([3])).tolist() == [1]


def test_tvm_ffi_kernels_use_the_installed_runtime(tmp_path):
    wheel = Path(importlib.util.find_spec("tvm_ffi").origin).parent
    build = ["c++", "-std=c++17", "-shared", "-fPIC", "-I", wheel / "include", "-o", tmp_path / "k.so"]
    subprocess.run([*build, SOURCES / "tvm-ffi/kernels.cpp", "-L", wheel / "lib", "-ltvm_ffi"], check=True)
    script = """
        lib = opdock.load_library(sys.argv[1], signatures=["ext::add_one(x: f32[n]) -> (y: f32[n])"])
        y = lib.add_one(np.ones(2, "f4"))
        import tvm_ffi
        tvm_ffi.load_module(sys.argv[1]).add_one(y.copy(), y)
        print(y)
    """
    assert python(script, tmp_path / "k.so", PATH="/usr/bin") == "[3. 3.]"


def test_check_reports_and_does_not_raise(tmp_path):
    good = opdock.check(FIXTURES / "libdemo.so")
    assert good and good.error is None and "sample-rust" in str(good)
    bad = opdock.check(needing_a_lost_library(tmp_path / "libuser.so"))
    assert not bad and bad.error.code == "missing_dependency" and "liblost.so" in str(bad)
    assert opdock.check(crashing_plugin(tmp_path / "libcrash.so")).error.code == "crashed"
    assert opdock.check(tmp_path / "-absent").error.code == "not_found"
    folder = opdock.check(tmp_path)
    assert not folder and len(folder.data["files"]) == 2 and "liblost.so" in str(folder)


def test_check_takes_a_module_that_needs_python_itself():
    assert opdock.check(sys.modules["numpy._core._multiarray_umath"].__file__)


def test_doctor_has_the_loaded_libraries(demo):
    report = opdock.doctor()
    assert report and "cpu: chosen" in str(report) and "sample-rust" in str(report.data)


def explained(action):
    with pytest.raises((ImportError, OSError)) as failure:
        action()
    return opdock.explain(failure.value)


def test_explain_finds_the_library_behind_an_error(tmp_path, monkeypatch):
    module = needing_a_lost_library(tmp_path / f"broken{importlib.machinery.EXTENSION_SUFFIXES[0]}")
    (tmp_path / "wrapper.py").write_text("try: import broken\nexcept ImportError: raise OSError('no luck')")
    monkeypatch.syspath_prepend(tmp_path)
    for action in lambda: __import__("broken"), lambda: __import__("wrapper"), lambda: ctypes.CDLL(module):
        why = explained(action)
        assert why.code == "missing_dependency" and module.name in why.message and "liblost.so" in why.help

    undefined = cc(tmp_path / "undefined.so", code="extern int nowhere; int get(void) { return nowhere; }")
    assert explained(lambda: __import__("undefined")).code == "undefined_symbol"
    assert opdock.explain(OSError(f"{undefined}: undefined symbol: nowhere")).code == "undefined_symbol"
    shutil.copy(module, tmp_path / "older.cpython-39-x86_64-linux-gnu.so")
    assert explained(lambda: __import__("older")).code == "wrong_python"


def test_explain_blames_no_library_for_other_errors(tmp_path):
    for action in lambda: __import__("no_such_module"), lambda: (tmp_path / "absent.so").read_bytes():
        assert explained(action).code == "other"
    assert explained(lambda: exec("from numpy._core._multiarray_umath import nope")).code == "other"  # noqa: S102
