"""With the real PyTorch."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opdock
from conftest import FIXTURES, SOURCES, cc, library, python

ops = torch.ops.forms


@pytest.fixture(scope="module", autouse=True)
def registered():
    for name in "forms", "demo", "probe", "probe_cpp", "forms":
        opdock.torch.register(library(name))
    torch.manual_seed(0)


def test_torch_in_gives_torch_out_with_no_copy(forms):
    x = torch.ones(3, 4).t()[1:]
    y = forms.addresses(x)
    assert type(y) is torch.Tensor and y.tolist() == [x.data_ptr(), y.data_ptr()]
    assert library("probe_cpp").which(x.bfloat16().contiguous())[0] == 5
    model = opdock.load_model(FIXTURES / "affine.onnx")
    assert model.run({"x": torch.ones(1, 2)})["y"].equal(torch.tensor([[3.0, 4.0]]))


def test_autograd_is_never_silently_wrong(forms):
    weight, x = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    for tensor in weight, x._neg_view(), x.to_sparse(), x.to("meta"):
        with pytest.raises(opdock.ArgumentError):
            forms.gate(tensor)
    with torch.no_grad():
        assert forms.gate(weight).tolist() == [[1], [1]]
    for change in forms.add_bias, ops.add_bias:
        loss = (weight * x).sum()
        change(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        ops.gate(weight).sum().backward()


def test_a_gradient_can_be_added():
    definition = opdock.torch.register(library("cdemo"))["cdemo::clamp"]
    definition.register_autograd(lambda context, gradient: gradient * 7)
    x = torch.ones(2, requires_grad=True)
    torch.ops.cdemo.clamp(x).sum().backward()
    assert x.grad.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("name", "shapes", "named"),
    [
        ("forms.gate", [(2, 3, 8)], {}),
        ("forms.gate", [(0, 4)], {}),
        ("forms.block_sums", [(3, 10)], {"group": 3}),
        ("forms.differences", [(5,)], {}),
        ("forms.add_bias", [(3, 4), (4,)], {"lambda_": 2.0}),
        ("forms.add_bias", [(3, 4)], {}),
        ("forms.decay", [(4,)], {}),
        ("forms.decay", [(4,)], {"old": True}),
        ("forms.row_max", [(3, 5)], {}),
        ("forms.totals", [[(2,), (3,)]], {}),
        ("forms.count", [(3, 1), (2, 1, 4)], {}),
        ("org_forms.flatten", [(3, 2)], {"dtype": torch.int32}),
        ("demo.scale_rows", [(3, 2), (3,)], {"alpha": 2.0}),
        ("demo.nonzero", [(5,)], {}),
        ("probe.fill", [], {"n": 3}),
    ],
)
def test_opcheck(name, shapes, named):
    def make(shape):
        return list(map(make, shape)) if isinstance(shape, list) else torch.randn(shape)

    namespace, short = name.split(".")
    op = getattr(getattr(torch.ops, namespace), short).default
    assert set(torch.library.opcheck(op, tuple(make(shapes)), named).values()) == {"SUCCESS"}


def test_compile_gives_eager_values_from_one_graph():
    def network(x, bias):
        y = ops.gate(x.t() + 1)
        ops.add_bias(y, bias, lambda_=0.5)
        ops.add_bias(x.t())
        values, places = ops.row_max(ops.block_sums(y, group=2))
        total, old = ops.decay(values, old=True)
        return y, ops.differences(values) * total, old, places

    compiled = torch.compile(network, fullgraph=True, dynamic=True)
    for turn, (rows, width) in enumerate([(5, 7), (9, 12), (4, 21)]):
        x, bias = torch.randn(2 * width, rows), torch.randn(width)
        same, original = x.clone(), x.clone()
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            results = compiled(x, bias)
        torch.testing.assert_close((results, x), (network(same, bias), same))
        halves = (original.t() + 1).chunk(2, dim=1)
        torch.testing.assert_close((results[0], x), (halves[0] * halves[1] + bias / 2, original + 1))


# conda-forge's PyTorch has its headers and libraries in the environment's own folders.
TORCH = Path(sys.prefix)
CALLS = """
    lib, x = opdock.load_library(sys.argv[1]), np.ones(2, "f4")
    [y] = lib.scale_each([x], factors=[3.0])
    assert type(y) is np.ndarray and y.tolist() == [3, 3] and lib is opdock.load_library(sys.argv[1])
    for arguments, kind in (dict(factors=[1.0, 2.0]), opdock.RunError), (dict(fctors=[1.0]), opdock.ArgumentError):
        try:
            lib.scale_each([x], **arguments)
            sys.exit("it did not fail")
        except kind:
            pass
"""


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    """A library on PyTorch's stable ABI."""
    output = tmp_path_factory.mktemp("extension") / "libext.so"
    build = ["c++", "-std=c++20", "-shared", "-fPIC", "-I", TORCH / "include", SOURCES / "torch/ops.cpp"]
    subprocess.run([*build, "-L", TORCH / "lib", "-ltorch_cpu", "-o", output], check=True)
    return output


@pytest.mark.parametrize("before", ["", "import torch; torch.ops.load_library(sys.argv[1])"])
def test_a_library_for_pytorch_is_run_by_the_installed_one(extension, before):
    after = """
    import torch
    torch.ops.load_library(sys.argv[1])
    print(torch.ops.ext.scale_each([torch.ones(1)], [2.0]), lib.scale_each([torch.ones(1)], factors=[4.0]))
    """
    assert python(f"    {before}{CALLS}{after}", extension) == "[tensor([2.])] [tensor([4.])]"


def test_the_stand_in_serves_where_there_is_no_pytorch_and_spoils_no_later_one(extension):
    after = """
    del sys.modules["torch"]
    import torch
    print(type(lib.scale_each).__name__, torch.ones(1) + 1)
    """
    assert python(f"    sys.modules['torch'] = None{CALLS}{after}", extension) == "Op tensor([2.])"


def test_a_library_for_pytorch_that_crashes_is_an_exception(tmp_path):
    code = "void aoti_torch_library_def(), abort(); __attribute__((constructor)) void f() { abort(); }"
    code += "void g() { aoti_torch_library_def(); }"
    crashing = cc(tmp_path / "libcrash.so", "-L", TORCH / "lib", "-ltorch_cpu", code=code)
    with pytest.raises(opdock.LoadError, match="SIGABRT"):
        opdock.load_library(crashing)
