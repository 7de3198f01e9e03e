import json
import subprocess
import sys
from xml.etree import ElementTree

TESTS = """
import numpy as np
import crossplace

def test_right(assert_consistent):
    assert assert_consistent("square", inputs={"x": np.arange(3.0)}, order=0).verdict == "pass"

def test_wrong(assert_consistent):
    assert_consistent("square")

def test_known(assert_consistent):
    assert_consistent("square", known="known.json")

def test_nothing_judged(assert_consistent):
    assert_consistent("tanh")

def test_sweep(assert_sweep):
    assert_sweep("square", effort="quick", dtypes=["float32"])

def test_strict():
    crossplace.assert_consistent({"op": "matmul"}, places="xpu", strict=True)
"""
ENTRY = {"op": "square", "place": "mine", "dtypes": ["float32"], "orders": [1], "verdict": "fail"}


def test_a_project_that_uses_the_plugin(tmp_path):
    files = {
        "test_mine.py": TESTS,
        "mine.py": "def square(x): return x * x\ndef square_grad(x, g): return -2 * x * g",
        "known.json": json.dumps({"known": [ENTRY | {"cause": "wrong_value", "reason": "being fixed"}]}),
        "forward.crossplace.json": '{"op": "square", "order": 0}',
        "backward.crossplace.json": '{"op": "square"}',
        "absent.crossplace.json": '{"op": "tanh"}',
        "typo.crossplace.json": '{"op": "sqare"}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "--crossplace-place=mine.py", "--junitxml=out.xml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    tests = {test.get("name"): test for test in ElementTree.parse(tmp_path / "out.xml").iter("testcase")}
    assert {name: [part.tag for part in test] for name, test in tests.items()} == {
        **{name: [] for name in ("test_right", "test_known", "forward")},
        **{name: ["failure"] for name in ("test_wrong", "test_sweep", "test_strict", "backward", "typo")},
        **{name: ["skipped"] for name in ("test_nothing_judged", "absent")},
    }
    said = {name: test.findtext("failure") for name, test in tests.items()}
    assert "x@grad" in said["test_wrong"] and "sign" in said["test_wrong"] and "want" in said["backward"]
    assert "smallest case" in said["test_sweep"] and "xpu (emulated)" in said["test_strict"]
    assert "Did you mean 'square'" in said["typo"]


def test_a_script_ends_with_its_places_still_warm(tmp_path):
    script = "import crossplace\nprint(crossplace.assert_consistent('tanh', places=['cpu']).verdict)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "pass\n", "")
