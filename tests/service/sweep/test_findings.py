"""Each kind of fault: its smallest case, its trigger, and the pytest file that shows it."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from crossplace.service.reporting.faults import faults
from crossplace.service.reporting.pytest_file import pytest_file

TANH = """
def tanh(x):
    return np.tanh(x)

def tanh_grad(x, g):
    return g * (1 - np.tanh(x) ** 2)
"""
EMBEDDING = """
def embedding_grad(ids, w, g):
    dw = np.zeros_like(w)
    np.add.at(dw, ids, g)
    return dw
"""


def only_fault(swept):
    (fault,) = faults(swept.report.findings)
    return fault.primary


def run_pytest_file(swept, kernel_file):
    """In a process that cannot import crossplace."""
    primary = only_fault(swept)
    plan, checked = swept.evidence[swept.report.findings.index(primary)]
    result = next(result for result in checked.results if result.tensor == primary.tensor)
    file = kernel_file.with_name("test_found.py")
    file.write_text(pytest_file(plan, result, str(kernel_file)), encoding="utf-8")
    code = "import sys, pytest; sys.modules['crossplace'] = None; sys.exit(pytest.main(['-q', 'test_found.py']))"
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [sys.executable, "-c", code], cwd=file.parent, env=environment, capture_output=True, text=True
    )


def shows_until_mended(swept, kernel_file, mended):
    broken = run_pytest_file(swept, kernel_file)
    assert "1 failed" in broken.stdout, broken.stdout + broken.stderr
    kernel_file.write_text("import numpy as np\n" + textwrap.dedent(mended))
    passed = run_pytest_file(swept, kernel_file)
    assert "1 passed" in passed.stdout, passed.stdout + passed.stderr


def test_a_sound_kernel_has_no_finding(sweep):
    report = sweep(TANH).report
    assert (report.verdict, report.findings) == ("pass", [])
    assert report.counts["pass"] > 300


def test_a_sigmoid_by_way_of_tanh_is_only_imprecise(sweep):
    report = sweep("""
        def sigmoid(x): return 0.5 + 0.5 * np.tanh(0.5 * x)
        def sigmoid_grad(x, g): return g * sigmoid(x) * (1 - sigmoid(x))
    """).report
    assert {(found.verdict, found.cause) for found in report.findings} == {("warn", "absolute_error")}


def test_a_tanh_by_way_of_exp_is_only_imprecise(sweep):
    report = sweep("def tanh(x): return 1 - 2 / (np.exp(2 * x) + 1)", effort="quick").report
    assert report.verdict == "warn" and "absolute_error" in {found.cause for found in report.findings}


def test_a_wrong_sign_has_no_trigger(sweep, kernel_file):
    swept = sweep(TANH.replace("g * (1", "-g * (1"), effort="quick")
    found = only_fault(swept)
    assert found.job == {
        "op": "tanh",
        "dtype": "float32",
        "order": 1,
        "inputs": {"x": [1.0], "out@cot": [1.0]},
        "places": ["mine"],
    }
    assert (found.trigger, found.diagnosis) == ("", "the sign is wrong")
    shows_until_mended(swept, kernel_file, TANH)


def test_a_factor_is_read_from_the_larger_cases(sweep):
    found = only_fault(sweep(TANH.replace("g * (1", "3 * g * (1"), effort="quick"))
    assert found.diagnosis == "every element is 3 times the right value"


def test_a_tail_past_1024(sweep, kernel_file):
    swept = sweep("""
        def relu(x):
            out = np.maximum(x, 0)
            if x.ndim:
                out[..., 1024:] = 0
            return out
    """)
    found = only_fault(swept)
    assert found.trigger == "only when the last axis exceeds 1024"
    assert found.job["inputs"] == {"x": {"shape": [1025], "fill": "constant", "value": 1}}
    assert found.diagnosis == "the wrong elements are zero; only the tail is wrong: from index 1024 of 1025 on axis 0"
    shows_until_mended(swept, kernel_file, "def relu(x): return np.maximum(x, 0)")


def test_a_transposed_cotangent(sweep, kernel_file):
    reordered = "(g.T.reshape(g.shape) if g.ndim > 1 and g.flags.f_contiguous else g) * (1"
    swept = sweep(TANH.replace("g * (1", reordered))
    found = only_fault(swept)
    assert found.trigger == "only when `out@cot` is transposed"
    assert found.job["inputs"]["x"] == [[1.0, 1.0], [1.0, 1.0]]
    assert found.smallest.startswith("x [2, 2] = 1, 1, 1, 1; out@cot [2, 2] transposed = ")
    shows_until_mended(swept, kernel_file, TANH)


def test_an_ignored_attribute(sweep):
    found = only_fault(sweep("def cumsum(x, axis=-1): return np.cumsum(x.astype(float), -1).astype(x.dtype)"))
    assert found.job["attrs"] == {"axis": -2}
    assert found.trigger == "only when `axis` is not -1"


def test_sizes_that_must_be_equal(sweep):
    found = only_fault(
        sweep("""
        def matmul(x, y):
            if x.ndim != 2 or y.ndim != 2:
                raise NotImplementedError
            return x @ (y.T if y.shape[0] == y.shape[1] else y)
        """)
    )
    assert found.trigger == "only when the inner size equals the number of columns"
    assert found.smallest.endswith(
        "y [2, 2] = " + ", ".join(f"{v:.3g}" for row in found.job["inputs"]["y"] for v in row)
    )


def test_repeated_indices(sweep):
    found = only_fault(sweep(EMBEDDING.replace("np.add.at(dw, ids, g)", "dw[ids] = g")))
    assert found.job["inputs"] == {"ids": [0, 0], "w": [[1.0]], "out@cot": [[1.0], [1.0]]}
    assert found.diagnosis == "only the rows of repeated indices are wrong"


def test_a_buffer_kept_from_an_earlier_call(sweep, kernel_file):
    kept = "BUFFERS = {}\n" + EMBEDDING.replace("np.zeros_like(w)", "BUFFERS.setdefault(w.shape, np.zeros_like(w))")
    swept = sweep(kept, effort="quick")
    found = only_fault(swept)
    assert found.trigger == "only when an earlier call had the same shapes"
    assert found.diagnosis.startswith("stale data")
    assert [job["op"] for job in found.job["after"]] == ["embedding"]
    shows_until_mended(swept, kernel_file, EMBEDDING)


def test_an_overwritten_input(sweep, kernel_file):
    source = "def tanh(x): return np.tanh(x, out=x) if x.ndim and x.flags.c_contiguous else np.tanh(x)"
    swept = sweep(source, effort="quick")
    assert only_fault(swept).cause == "overwritten_input"
    shows_until_mended(swept, kernel_file, TANH)
    assert sweep(source, effort="quick", in_place=True).report.verdict == "pass"


def test_a_crash_rules_out_only_the_cases_like_it(sweep):
    report = sweep("""
        def relu(x):
            if not x.size:
                __import__("ctypes").string_at(0)
            return np.where(x > 0, x, 0)
    """).report
    crash, nan = (fault.primary for fault in faults(report.findings))
    assert (crash.cause, crash.trigger, crash.smallest) == ("crash", "only when a tensor is empty", "x [0]")
    assert (nan.trigger, nan.job["inputs"]) == ("only when `x` has a NaN", {"x": ["nan"]})
    assert report.counts["error"] == 1 and report.counts["pass"] > 150


@pytest.mark.parametrize(("body", "cause"), [("__import__('os').abort()", "crash"), ("1 / 0", "exception")])
def test_a_gradient_that_never_works_is_one_error_and_the_forward_pass_is_still_swept(sweep, body, cause):
    report = sweep(TANH.replace("g * (1 - np.tanh(x) ** 2)", body), effort="quick").report
    assert [(found.order, found.cause, found.count, found.trigger) for found in report.findings] == [(1, cause, 1, "")]
    assert report.counts["pass"] == report.progress.cases


def test_a_hang_ends_the_op(sweep):
    report = sweep("def tanh(x):\n    while True: pass", time_limit=0.3, effort="quick").report
    assert [(found.cause, found.count) for found in report.findings] == [("hang", 1)]
    assert report.counts["pass"] == 0


def test_a_hang_is_laid_at_its_own_order(sweep):
    source = TANH.replace("return g * (1 - np.tanh(x) ** 2)", "while True: pass")
    (found,) = sweep(source, time_limit=1, effort="quick").report.findings
    assert (found.cause, found.order, found.job["order"]) == ("hang", 1, 1)


def test_results_that_differ_between_runs(sweep):
    source = """
        CALLS = [0]
        def tanh(x):
            CALLS[0] += 1
            return np.nextafter(np.tanh(x), np.float32(CALLS[0] % 2 * 4 - 2))
    """
    found = only_fault(sweep(source, effort="quick"))
    assert (found.verdict, found.cause, found.job["repeat"]) == ("warn", "nondeterministic", 2)


def test_a_rare_fault_does_not_hide_a_constant_one_above_it(sweep):
    source = TANH.replace("return np.tanh(x)", "return np.expm1(2 * x) / (np.expm1(2 * x) + 2)").replace(
        "g * (1", "-g * (1"
    )
    found = [(fault.orders, fault.primary.trigger) for fault in faults(sweep(source, effort="quick").report.findings)]
    assert found == [([0], "only when `x` has large values"), ([1], "")]


def test_a_maximum_taken_over_the_first_block_only(sweep):
    found = only_fault(sweep((Path(__file__).parents[3] / "examples" / "faulty_softmax.py").read_text()))
    assert found.trigger == "only when the last axis exceeds 1024 and `x` has large values"
