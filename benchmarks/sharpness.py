"""The smallest gain that fails, for each op and dtype, beside the smallest that `assert_close` rejects.

python benchmarks/sharpness.py [OP ...]
"""

import sys
from functools import partial

import torch
from torch.nn import functional

from crossplace.service.check.plan import plan_job
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.verdicts import Judge
from crossplace.service.config import Limits
from crossplace.service.schemas.parsing import parse_job
from crossplace.workers.place import Outcome, PlaceDescription

ROWS, HEAD = [64, 1024], [1, 1, 256, 64]
OPS = {
    "gelu": (functional.gelu, {"x": ROWS}),
    "rms_norm": (lambda x, scale: functional.rms_norm(x, scale.shape, scale, 1e-5), {"x": ROWS, "scale": [1024]}),
    "softmax": (partial(torch.softmax, dim=-1), {"x": ROWS}),
    "matmul": (torch.matmul, {"x": ROWS, "y": ROWS[::-1]}),
    "attention": (functional.scaled_dot_product_attention, {"q": HEAD, "k": HEAD, "v": HEAD}),
}
DTYPES = ("bfloat16", "float16", "float32")
RECORDED = PlaceDescription("recorded", partial=True)


def smallest(rejects):
    """Come down from 50%, since a cause might excuse a gain above one that fails. Then narrow the last step to 9%."""
    high = 0.5
    while rejects(high / 4) and rejects(-high / 4):
        high /= 4
    low = high / 4
    for _ in range(4):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if rejects(middle) and rejects(-middle) else (middle, high)
    return high


def exact_results(function, slots, case):
    arrays = {name: torch.tensor(x.astype(float)) for name, x in case.arrays().items()}
    inputs = [arrays[slot].requires_grad_() for slot in slots]
    out = function(*inputs)
    gradients = torch.autograd.grad(out, inputs, arrays["out@cot"])
    return {"out": out.detach()}, {f"{slot}@grad": gradient for slot, gradient in zip(slots, gradients)}


def we_fail(judge, results, gain):
    """Every tensor must fail by itself. A warning does not count."""
    tensors = {name: (x * (1 + gain)).numpy().astype(judge.oracle.case.dtype.numpy) for name, x in results.items()}
    return all(result.verdict == "fail" for result in judge.results("recorded", Outcome(tensors, description=RECORDED)))


def assert_close_fails(dtype, results, gain):
    def rejects(x):
        try:
            torch.testing.assert_close((x * (1 + gain)).to(dtype), x.to(dtype))
        except AssertionError:
            return True
        return False

    return all(map(rejects, results.values()))


def main(names):
    print(f"{'':22}{'forward':>12}{'assert_close':>14}{'backward':>12}{'assert_close':>14}")
    for name in names:
        function, shapes = OPS[name]
        inputs = {slot: {"shape": shape, "fill": "normal"} for slot, shape in shapes.items()}
        for dtype in DTYPES:
            job = parse_job({"op": name, "dtype": dtype, "order": 1, "inputs": inputs})
            case = plan_job(job, Limits(), []).case
            rules = partial(we_fail, Judge(Oracle(case))), partial(assert_close_fails, getattr(torch, dtype))
            gains = [smallest(partial(rule, part)) for part in exact_results(function, shapes, case) for rule in rules]
            print(f"{name:12}{dtype:10}", *(f"{100 * gain:>11.2g}%" for gain in gains), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or OPS)
