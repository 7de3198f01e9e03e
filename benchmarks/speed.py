"""Each cost of a check as a ratio to a peer's, measured in one run with the same threads on both sides.

python benchmarks/speed.py [ROW ...] [--reference cuda]
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from crossplace.kernels.budget.reference import Expected
from crossplace.kernels.catalogue import find_op
from crossplace.kernels.dtypes import FLOAT32
from crossplace.kernels.generate.case_spec import drawn
from crossplace.kernels.generate.planner import Planner
from crossplace.service.check.plan import plan_job
from crossplace.service.check.run import check_plan
from crossplace.service.comparator import device
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.quick_stats import quick_stats
from crossplace.service.comparator.verdicts import Judge
from crossplace.service.config import Limits
from crossplace.service.schemas.job import Job
from crossplace.workers.places._emulated import FormulaPlace
from crossplace.workers.process.pool import Pool

LARGE = {
    "matmul": {"x": [1024, 1024], "y": [1024, 1024]},
    "layer_norm": {"x": [2048, 2048], "scale": [2048], "bias": [2048]},
    "softmax": {"x": [512, 32000]},
    "conv2d": {"input": [8, 64, 56, 56], "filter": [64, 64, 3, 3]},  # ResNet-50's first stage
}
SPOILT = """
def matmul(x, y, alpha):
    out = x @ y
    out[-1, -1] += 1 - alpha  # It is right if alpha is 1.
    return out * alpha

def matmul_grad(x, y, g, alpha):
    return g @ y.T * alpha, x.T @ g * alpha
"""
ATTRS = {"conv2d": {"paddings": [1, 1]}}
# The estimate of memory allows for explaining a warning, and these jobs pass.
LIMITS = {"max_elements": 2**30, "max_total_elements": 2**32, "max_memory": 2**36}
ROOMY = [f"--limit={name}={value}" for name, value in LIMITS.items()]
SEEDS = itertools.count()


def once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def seconds(*works, runs=5):
    """Give the median time of each, once warm. They take turns, so that a busy spell slows all alike."""
    _, *turns = ([once(work) for work in works] for _ in range(runs + 1))
    return [statistics.median(times) for times in zip(*turns)]


def show(what, ours, theirs, target):
    print(f"{what:<62}{ours * 1e3:>10.1f} ms{theirs * 1e3:>10.1f} ms{ours / theirs:>9.3g}   {target}", flush=True)


def plan_of(op, shapes, **fields):
    inputs = {slot: {"shape": shape} for slot, shape in shapes.items()}
    return plan_job(Job(op=op, inputs=inputs, attrs=ATTRS.get(op, {}), **fields), Limits(**LIMITS), ["cpu"])


def check_to_third_order(pool, op, shapes):
    assert check_plan(plan_of(op, shapes, dtype="float64", order=3, places=["cpu"]), pool).verdict == "pass"


def gradchecks(function, shapes, fast):
    import torch

    def vjp_of(function, count):
        return lambda *a: torch.autograd.grad(function(*a[:count]), a[:count], a[count:], create_graph=True)

    args = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    for _ in range(3):
        assert torch.autograd.gradcheck(function, args, fast_mode=fast)
        cotangents = [torch.rand_like(out, requires_grad=True) for out in function(*args)]
        function, args = vjp_of(function, len(args)), [*args, *cotangents]


def third_order():
    import torch

    cases = {
        "sigmoid": ({"x": [2, 3, 7, 9]}, lambda x: (torch.sigmoid(x),)),
        "multiply": ({"x": [2, 3, 4, 5], "y": [2, 3, 4, 5]}, lambda x, y: (x * y,)),
    }
    with Pool() as pool:
        for op, (shapes, function) in cases.items():

            def peer(fast, function=function, shapes=shapes):
                gradchecks(function, shapes.values(), fast)

            # Both are slower when each call follows one of the other side's, and ours by more, so time them both ways.
            quick = [partial(check_to_third_order, pool, op, shapes), partial(peer, True)]
            turns = [
                [*(seconds(work, runs=50)[0] for work in quick), *seconds(*quick, runs=20), once(partial(peer, False))]
                for _ in range(11)
            ]
            *times, whole = map(statistics.median, zip(*turns))
            for how, (mine, fast) in (("in runs", times[:2]), ("call by call", times[2:])):
                show(f"{op} to order 3, {how} | gradcheck", mine, whole, "0.01")
                show(f"{op} to order 3, {how} | gradcheck, fast_mode", mine, fast, "1")


def verdicts(case, outcome):
    assert {result.verdict for result in Judge(Oracle(case)).results("cpu", outcome)} == {"pass"}


def in_pytorch():
    import torch
    from torch.nn import functional

    return {
        "matmul": torch.matmul,
        "layer_norm": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
        "softmax": lambda x: torch.softmax(x, -1),
        "conv2d": lambda x, w: functional.conv2d(x, w, padding=1),
    }


def by_hand(function, args):
    """Run it in float32 and in float64. The tolerance is loose so that no time goes on a failure message."""
    import torch

    wide = [x.detach().double().requires_grad_() for x in args]
    got, want = function(*args), function(*wide)
    cotangent = torch.randn_like(got)
    gradients = torch.autograd.grad(got, args, cotangent), torch.autograd.grad(want, wide, cotangent.double())
    for ours, theirs in zip((got, *gradients[0]), (want, *gradients[1])):
        torch.testing.assert_close(ours.double(), theirs, rtol=1e-2, atol=1e-2)


def post(client, op, shapes, place="torch", fails=False, **fields):
    """From the post to the answer, with a new seed each time, so that nothing is stored already."""
    inputs = {slot: {"shape": shape} for slot, shape in shapes.items()}
    job = {"op": op, "inputs": inputs, "attrs": ATTRS.get(op, {}), "order": 1, "places": [place]} | fields
    # PyTorch's filter gradient is one long serial sum, which warns at some seeds.
    assert client.check(job, seed=next(SEEDS)).verdict in (["fail"] if fails else ["pass", "warn"])


def whole_jobs():
    import torch

    with serving() as (client, folder):
        posted = partial(post, client)

        def drawn_and_by_hand(op, shapes):
            by_hand(in_pytorch()[op], [torch.rand(shape, requires_grad=True) for shape in shapes.values()])

        for op, shapes in LARGE.items():
            times = seconds(partial(posted, op, shapes), partial(drawn_and_by_hand, op, shapes), runs=7)
            show(f"a whole {op} job over HTTP | by hand", *times, "1.3")
        stored = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        print(f"those jobs stored {stored / 2**20:,.1f} MiB")

        small = {"x": [2, 3, 7, 9]}
        (ours,) = seconds(partial(posted, "sigmoid", small, "cpu", order=3, dtype="float64"), runs=100)
        theirs = seconds(partial(gradchecks, lambda x: (torch.sigmoid(x),), small.values(), False), runs=3)
        show("sigmoid to order 3 over HTTP | gradcheck", ours, *theirs, "0.01")

        failing = partial(posted, "matmul", LARGE["matmul"], "spoilt", fails=True, attrs={"alpha": 0.5})
        show(
            "a failing matmul job | a passing one",
            *seconds(failing, partial(posted, "matmul", LARGE["matmul"], "spoilt")),
            "3",
        )

        def of_rows(rows):
            return partial(posted, "layer_norm", LARGE["layer_norm"] | {"x": [rows, 2048]})

        middling, big = seconds(of_rows(244), of_rows(8192))
        show("each element of a layer_norm job of 500,000 | of 16M", middling / 244 * 8192, big, "3")


def large():
    import torch

    where, functions = "cpu" if device.xp is np else "cuda", in_pytorch()
    for op, shapes in LARGE.items():
        case = plan_of(op, shapes).case
        outcome = FormulaPlace().run(case)

        def peer(op=op, case=case, outcome=outcome):
            """Start from the same host arrays. The tolerance is loose so that no time goes on a failure message."""
            *inputs, cotangent = (torch.from_numpy(x).to(where).double() for x in case.arrays().values())
            out = functions[op](*(x.requires_grad_() for x in inputs))
            for got, want in zip(
                outcome.tensors.values(), [out.detach(), *torch.autograd.grad(out, inputs, cotangent)]
            ):
                torch.testing.assert_close(torch.from_numpy(got).to(where).double(), want, rtol=1e-2, atol=1e-2)

        times = seconds(partial(verdicts, case, outcome), peer, runs=15)
        show(f"{op} at order 1 on {where} | torch float64, assert_close", *times, "1.5" if op == "matmul" else "1")


def verifying():
    import torch
    from torch.nn import functional

    import crossplace

    def layer_norm(x, weight, bias):
        return functional.layer_norm(x, weight.shape, weight, bias)

    def verified(args, **options):
        assert crossplace.verify(layer_norm, layer_norm, args, **options).verdict in ("pass", "warn")

    def drawn_for(rows, width):
        return tuple(torch.randn(shape, requires_grad=True) for shape in ((rows, width), (width,), (width,)))

    torch.manual_seed(0)
    big, small = drawn_for(2048, 2048), drawn_for(16, 256)
    times = seconds(partial(verified, big, effort="given"), partial(by_hand, layer_norm, big), runs=15)
    show("verify layer_norm 2048², given | torch float64, assert_close", *times, "1")
    show("verify layer_norm 16 × 256, default effort | 2 s", *seconds(partial(verified, small)), 2, "1")


def comparisons(size):
    """Give our comparison and the peer's, as functions to time."""
    want = np.random.default_rng(0).uniform(-1, 1, size)
    got, expected = want.astype(np.float32), Expected(want, np.abs(want) * 2.0**-21)
    return partial(quick_stats, got, expected, FLOAT32), partial(np.testing.assert_allclose, got, want, 1e-6)


def comparing():
    show("comparing 16M elements | assert_allclose", *seconds(*comparisons(2**24)), "0.33")


@contextmanager
def serving(*flags):
    """Give a client of a new service, and its folder."""
    from crossplace import Client

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spoilt.py").write_text(SPOILT)
        command = [sys.executable, "-m", "crossplace", "serve", "--port", "0", "--place", "spoilt.py", *flags]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as service:
            try:
                url = next(line for line in service.stderr if "listening on" in line).split()[-1]
                threading.Thread(target=service.stderr.read, daemon=True).start()  # Its log must not fill the pipe.
                yield Client(url), Path(folder)
            finally:
                service.terminate()


def sweeping():
    ops, place = ["tanh", "softmax", "matmul", "layer_norm"], FormulaPlace()

    def bare_loop(seed):
        for op in ops:
            for traced_case, case in drawn(Planner(find_op(op), "float32", 1, None, "normal", seed).traced_cases()):
                for _ in range(1 + traced_case.spec.twice):
                    outcome = place.run(case)
                list(Judge(Oracle(case)).results("cpu", outcome))

    with serving() as (client, _):
        mine, theirs = iter(range(9)), iter(range(9))  # a new seed each time, or all would be traced already
        request = {"ops": ops, "dtypes": ["float32"], "order": 1, "places": ["cpu"]}
        times = seconds(lambda: client.sweep(request | {"seed": next(mine)}), lambda: bare_loop(next(theirs)))
    show("a sweep through the service | a bare loop", *times, "1")


def cold():
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def run(*command):
        return lambda: subprocess.run(command, check=True, capture_output=True, env=environment)

    ours = run(Path(sys.executable).with_name("crossplace"), "check", "--op", "tanh")
    show("crossplace check --op tanh | import torch", *seconds(ours, run(sys.executable, "-c", "import torch")), "1")


def peak_memory(op, shapes):
    """Give the peak memory of a new service and its places over one job, and the bytes of the inputs and results."""
    import psutil

    plan = plan_of(op, shapes, places=["cpu"])
    size = 4 * sum(node.size for node in (*plan.case.traced.arguments.values(), *plan.case.traced.results.values()))
    with serving(*ROOMY) as (client, _), ThreadPoolExecutor(1) as poster:
        report, peak = poster.submit(client.check, plan.job.model_dump(mode="json", exclude_defaults=True)), 0
        while not wait([report], 0.002).done:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in psutil.Process().children(recursive=True)))
    assert report.result().verdict == "pass"
    return peak, size


def memory_shapes(op, rows):
    return {"x": [rows, 8192]} | ({"scale": [8192], "bias": [8192]} if op == "layer_norm" else {})


def memory():
    for op in ("gelu", "layer_norm"):
        peak, size = peak_memory(op, memory_shapes(op, 8192))
        what = f"peak memory of {op}, 64M elements | inputs and results"
        print(f"{what:<62}{peak / 2**20:>9.0f} MiB{size / 2**20:>9.0f} MiB{peak / size:>9.3g}   1.5", flush=True)


def growth():
    with Pool() as pool:
        works = [partial(check_to_third_order, pool, "sigmoid", {"x": [n, 3, 7, 9]}) for n in (20, 2)]
        show("sigmoid to order 3 with ten times the rows | as above", *seconds(*works, runs=100), "10")
    show("comparing 168M elements | 16M", *seconds(*(comparisons(n * 2**24)[0] for n in (10, 1)), runs=15), "10")
    with serving(*ROOMY) as (client, _):
        for op, shapes in LARGE.items():
            slot, (first, *rest) = next(iter(shapes.items()))
            works = [partial(post, client, op, shapes | {slot: [n, *rest]}) for n in (10 * first, first)]
            show(f"a whole {op} job with ten times the rows | as above", *seconds(*works, runs=3), "10")
    for op in ("gelu", "layer_norm"):
        (big, _), (small, _) = (peak_memory(op, memory_shapes(op, rows)) for rows in (16000, 1600))
        what = f"peak memory of {op}, 131M elements | 13M"
        print(f"{what:<62}{big / 2**20:>9.0f} MiB{small / 2**20:>9.0f} MiB{big / small:>9.3g}   10", flush=True)


ROWS = {
    row.__name__: row for row in (whole_jobs, third_order, large, verifying, comparing, sweeping, cold, memory, growth)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--reference", default="cpu", choices=["cpu", "cuda"])
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {unknown.pop()}")
    device.use(arguments.reference)
    print(f"{'work | peer':<62}{'ours':>13}{'peer':>13}{'ratio':>9}   target")
    for name in arguments.rows or ROWS:
        ROWS[name]()
