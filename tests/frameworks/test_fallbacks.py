"""No place runs on another device, or without its compiler, unannounced.

There is no accelerator here. Each stand-in is the real framework on the CPU, behind the device's name, and it
reports a fallback as the source that its comment names does.
"""

import pytest

# torch_npu's npu_cpu_fallback (VariableFallbackKernel.cpp) writes to standard error, once for each operator.
# PyTorch's mps_fallback (MPSFallback.mm) warns once for all, and raises unless PYTORCH_ENABLE_MPS_FALLBACK is set.
TORCH = """
import os, warnings
import torch

if os.environ["STAND_IN"] == "npu":
    torch.utils.rename_privateuse1_backend("npu")
MPS_FALLS_BACK = os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK", "0") != "0"
warned = set()

def fall_back(operator, always):
    said = f"The operator '{operator}' is not currently supported on the backend and will fall back to run on the CPU."
    if os.environ["STAND_IN"] == "npu":
        if operator not in warned:
            os.write(2, f"[W VariableFallbackKernel.cpp:51] Warning: CAUTION: {said}\\n".encode())
    elif not (MPS_FALLS_BACK or always):
        raise NotImplementedError(f"The operator '{operator}' is not currently implemented for the MPS device.")
    elif not warned or torch.is_warn_always_enabled():
        warnings.warn(said)
    warned.add(operator)

def on_cpu(value):
    return "cpu" if isinstance(value, torch.device) else value

class Device(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("tanh", "sigmoid"):
            fall_back(f"aten::{function.__name__}.out", always=function.__name__ == "sigmoid")
        return function(*map(on_cpu, args), **{name: on_cpu(value) for name, value in (kwargs or {}).items()})

Device().__enter__()
"""

# SelectKernelOrThrowError (kernel_factory.cc) ignores the flag for an XPU, and logs the fallback with VLOG(3).
PADDLE = """
import os
LOGS = "kernel_factory=3" in os.environ.get("GLOG_vmodule", "") and os.environ.get("GLOG_minloglevel", "0") == "0"
import paddle

set_device, tanh = paddle.set_device, paddle.tanh
paddle.set_device = lambda device: set_device("cpu")

def falling_back(x):
    if LOGS:
        said = "missing XPU kernel: tanh, expected_kernel_key:(XPU, Undefined(AnyLayout), float32)"
        os.write(2, f"I0101 00:00:00.000000 1 kernel_factory.cc:361] {said}, fallbacking to CPU one!\\n".encode())
    return tanh(x)

paddle.tanh = paddle.nn.functional.tanh = falling_back
"""

# jax.devices (xla_bridge.py) gives objects with these two fields.
JAX = """
import jax

class Tpu:
    platform, device_kind = "tpu", "TPU v5 lite"

update = jax.config.update
jax.devices = lambda kind=None: [Tpu()]
jax.config.update = lambda name, value: None if name == "jax_default_device" else update(name, value)
"""

# With a driver and no toolkit, CuPy counts the cards, and fails when it first compiles a kernel.
CUPY = """
from types import SimpleNamespace
__version__ = "14.0.0"
runtime = SimpleNamespace(getDeviceCount=lambda: 1, CUDARuntimeError=RuntimeError, runtimeGetVersion=lambda: 12090)
runtime.getDeviceProperties = lambda device: {"name": b"NVIDIA H100"}
cuda = SimpleNamespace(runtime=runtime, Device=lambda device: SimpleNamespace(use=lambda: None))

def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    raise RuntimeError("CuPy failed to load libnvrtc.so.12: cannot open shared object file")
"""

# It runs its module as soon as the framework has been imported, as a device's plugin is.
AFTER_IMPORT = """
import importlib, importlib.machinery, sys

class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == {name!r}:
            spec = importlib.machinery.PathFinder.find_spec(name)
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), importlib.import_module("stand_in"))
            return spec

sys.meta_path.insert(0, Finder())
"""


@pytest.fixture
def start(check_on):
    """Like `check_on`, but its places end with the test, so that few frameworks are loaded at once."""
    started = []
    yield lambda *arguments: started.append(check_on(*arguments)) or started[-1]
    for check in started:
        check.pool.close()


@pytest.fixture
def stand_in(tmp_path, monkeypatch, needs):
    def install(framework, source):
        needs(framework)
        (tmp_path / "stand_in.py").write_text(source)
        (tmp_path / "sitecustomize.py").write_text(AFTER_IMPORT.format(name=framework))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.syspath_prepend(tmp_path)

    return install


def forward(check, op):
    return check.results(op=op, order=0)["out"]


@pytest.mark.parametrize("device", ["npu", "mps"])
def test_what_a_torch_device_runs_on_the_cpu_is_skipped_every_time(start, stand_in, monkeypatch, device):
    stand_in("torch", TORCH)
    monkeypatch.setenv("STAND_IN", device)
    monkeypatch.setenv("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    check = start(f"torch:{device}")
    for op in ("tanh", "sigmoid", "tanh", "sigmoid"):
        result = forward(check, op)
        assert result.verdict == "skipped" and f"aten::{op}" in result.detail
        assert check(op="exp").verdict == "pass"


@pytest.mark.parametrize("as_file", [False, True])
def test_what_paddle_runs_on_the_cpu_for_an_xpu_is_skipped(start, stand_in, as_file):
    stand_in("paddle", PADDLE)
    source = "import paddle\nARRAYS, DEVICE = 'paddle', 'xpu'\ntanh, exp = paddle.tanh, lambda x: paddle.exp(x)"
    check = start("mine.py", source) if as_file else start("paddle:xpu")
    result = forward(check, "tanh")
    assert result.verdict == "skipped" and "no tanh kernel" in result.detail
    assert check(op="exp").verdict == "pass"


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("TORCHDYNAMO_DISABLE", "1", "TORCHDYNAMO_DISABLE"),
        ("TORCH_COMPILE_DISABLE", "1", "TORCH_COMPILE_DISABLE"),
        ("CXX", "no-such-compiler", "C++ compiler"),
    ],
)
def test_torch_compile_is_skipped_if_it_cannot_compile(start, needs, monkeypatch, variable, value, said):
    needs("torch")
    monkeypatch.setenv(variable, value)
    result = forward(start("torch:compile"), "tanh")
    assert result.verdict == "skipped" and said in result.detail


COMPILED = """
import torch
torch.set_float32_matmul_precision("high")
ARRAYS = "torch"
compiled = torch.compile(lambda x: x * x, backend=lambda graph, _: lambda x: [x + 9], dynamic=False)
def square(x): return compiled(x)
"""


def test_a_files_torch_compile_runs_for_every_shape(start, needs):
    needs("torch")
    check = start("mine.py", COMPILED)
    results = [check.results(op="square", order=0, inputs={"x": {"shape": [n]}})["out"] for n in range(2, 14)]
    assert {result.verdict for result in results} == {"fail"}
    assert results[0].ran["matmul precision"] == "tf32"


def test_a_file_whose_torch_compile_is_switched_off_says_so(start, needs, monkeypatch):
    needs("torch")
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    assert "TORCHDYNAMO_DISABLE" in forward(start("mine.py", COMPILED), "square").ran["warnings"]


JAX_FILE = """
import os
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
import jax, numpy as np
ARRAYS, DEVICE = "jax", "cpu"
def gelu(x): return 0.5 * x * (1 + jax.lax.erf(x / np.sqrt(2)))
def embedding(ids, w): return w[ids]
def tanh(x): raise NotImplementedError(jax.config.jax_platforms)
"""


def test_a_jax_file_runs_as_it_does_on_its_own(start, needs, monkeypatch):
    needs("jax")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setenv("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    check = start("mine.py", JAX_FILE)
    for op, dtype in [("gelu", "float32"), ("gelu", "float64"), ("gelu", "float32"), ("embedding", "float32")]:
        assert set(check.verdicts(op=op, dtype=dtype).values()) == {"pass"}
    result = forward(check, "tanh")
    assert (result.detail, result.ran["matmul precision"]) == ("cpu", "highest")


def test_jax_is_skipped_if_it_may_not_compile(start, needs, monkeypatch):
    needs("jax")
    monkeypatch.setenv("JAX_DISABLE_JIT", "1")
    result = forward(start("jax"), "tanh")
    assert result.verdict == "skipped" and "JAX_DISABLE_JIT" in result.detail


def test_a_tpu_offers_no_float64(start, stand_in):
    stand_in("jax", JAX)
    dtypes = start("jax:tpu").pool.describe("jax:tpu").dtypes
    assert "float32" in dtypes and "float64" not in dtypes


def test_cupy_with_only_a_driver_is_absent(start, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(CUPY)
    monkeypatch.syspath_prepend(tmp_path)
    result = forward(start("cuda"), "tanh")
    assert result.verdict == "skipped" and "libnvrtc" in result.detail and "extra" in result.detail
