"""sweep, export and import as a user types them."""

import json
import subprocess
import sys

import numpy as np
import pytest

WRONG = 'import numpy as np\nDTYPES = ["float32"]\ndef tanh(x):\n    print("noise")\n    return np.tanh(x) * 2\n'


@pytest.fixture
def run(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "crossplace", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)

    return run


def test_a_saved_job_shows_the_fault_again(run, tmp_path):
    (tmp_path / "mine.py").write_text(WRONG)
    done = run("sweep", "--place", "mine.py", "--effort", "Quick", "--save", "found")
    assert done.returncode == 1
    assert [line for line in done.stdout.splitlines() if " on mine, " in line] == [
        "fail  tanh on mine, order 0, float32: out is wrong (every element is 2 times the right value)"
    ]
    assert run("check", "found/tanh_mine_fail_1.json", "--place", "mine.py").returncode == 1
    assert (tmp_path / "found/test_tanh_mine_fail_1.py").exists()
    assert json.loads(run("sweep", "--place", "mine.py", "--effort", "quick", "--json").stdout)["verdict"] == "fail"


def test_a_compiled_kernel_against_a_formula_in_another_file(run, tmp_path):
    (tmp_path / "formulas.py").write_text("import crossplace\n@crossplace.op\ndef cube(x):\n    return x * x * x\n")
    kernel = """#include "crossplace.h"
    CP_KERNEL(cube) {
      cp_view<float> x = call->in[0], out = call->out[0];
      for (int64_t i = 0; i < x.size; i++) out[i] = x[i] * x[i] * POWER;
      return CP_OK;
    }"""
    (tmp_path / "mine.cc").write_text(kernel.replace("POWER", "3"))
    done = run("sweep", "--place", "formulas.py", "--place", "mine.cc", "--effort", "quick", "--save", "found")
    assert done.stdout.startswith("fail  cube on mine, order 0") and "on formulas:" not in done.stdout
    test = [sys.executable, "-m", "pytest", "-q", "found"]
    assert "beyond any rounding" in subprocess.run(test, cwd=tmp_path, capture_output=True, text=True).stdout
    (tmp_path / "mine.cc").write_text(kernel.replace("POWER", "x[i]"))
    assert subprocess.run(test, cwd=tmp_path, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--op", "tahn"], "tanh"),
        (["--effort", "hard"], "effort"),
        (["--op", "tanh", "--dtype", "int32"], "takes only"),
    ],
)
def test_bad_flags_are_refused(run, flags, words):
    done = run("sweep", *flags)
    assert done.returncode == 2 and words in done.stderr


def test_results_from_a_device_out_of_reach(run, tmp_path):
    flags = ["--op", "tanh", "--dtype", "float32", "--order", "1", "--effort", "quick"]
    assert run("export", "out", *flags).returncode == 0
    assert run("export", "out", *flags).returncode == 2
    assert run("import", "out").returncode == 3

    folder = tmp_path / "out"
    cases = json.loads((folder / "manifest.json").read_text())["cases"]
    for case in cases:
        x, g = (np.load(folder / entry["file"]) for entry in case["inputs"].values())
        np.save(folder / case["results"]["out"]["file"], np.tanh(x))
        np.save(folder / case["results"]["x@grad"]["file"], -g * (1 - np.tanh(x) ** 2))
    (folder / cases[0]["results"]["out"]["file"]).unlink()
    report = json.loads(run("import", "out", "--name", "board", "--json").stdout)
    assert [(cell["order"], cell["verdict"]) for cell in report["cells"]] == [(0, "pass"), (1, "fail")]
    assert report["cells"][0]["counts"] == {"skipped": 1, "pass": len(cases) - 1}
    assert [(found["place"], found["diagnosis"]) for found in report["findings"]] == [("board", "the sign is wrong")]

    (folder / cases[1]["results"]["out"]["file"]).write_text("0.5")
    refused = run("import", "out")
    assert refused.returncode == 2 and "00001-tanh" in refused.stderr
