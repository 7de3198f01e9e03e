from pathlib import Path

import pytest

JOBS = {
    "matmul": ({"x": [32, 4096], "y": [4096, 32]}, {}),
    "conv2d": ({"input": [2, 16, 18, 18], "filter": [8, 16, 3, 3]}, {}),
    "layer_norm": ({"x": [32, 1024], "scale": [1024], "bias": [1024]}, {}),
    "sum": ({"x": [32, 16384]}, {"axis": 1}),
    "gelu": ({"x": [32, 1024]}, {"approximate": True}),
    "softmax": ({"x": [32, 1024]}, {}),
    "tanh": ({"x": [32, 1024]}, {}),
}


@pytest.fixture(scope="module")
def honest(check_on):
    return check_on(Path(__file__).with_name("honest_arithmetic.py"))


@pytest.mark.parametrize("values", [{}, {"mean": 2}, {"std": 0.05}], ids=["centred", "of one sign", "small"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("op", JOBS)
def test_honest_arithmetic_does_not_fail(honest, op, dtype, values):
    shapes, attrs = JOBS[op]
    inputs = {name: {"shape": shape, "fill": "normal", **values} for name, shape in shapes.items()}
    result = honest.results(op=op, order=0, dtype=dtype, attrs=attrs, inputs=inputs)["out"]
    assert result.verdict in ("pass", "warn"), result
    assert op != "conv2d" or result.cause in (None, "fast_convolution"), result
