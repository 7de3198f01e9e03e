"""Sweep the catalogue on a framework, and count `torch.testing.assert_close`'s alarms on the very same results.

    python benchmarks/frameworks.py FOLDER torch paddle jax [--effort quick] [--op NAME]... [--dtype D]... [--order K]

Each op's sweep is saved in FOLDER and not run again. The table at the end covers all that FOLDER holds.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

from crossplace.kernels.dtypes import cast
from crossplace.service.comparator.verdicts import Judge
from crossplace.service.config import Limits
from crossplace.service.schemas.parsing import parse_sweep
from crossplace.service.sweep.case_runner import CaseRunner
from crossplace.service.sweep.plan import plan_sweep
from crossplace.service.sweep.run import run_sweep
from crossplace.workers.process.pool import Pool

JUDGED = ("pass", "warn", "fail")
GROUPS = {"float32, float64": ("float32", "float64"), "float16, bfloat16": ("float16", "bfloat16")}


def assert_close_raises(got, want, dtype):
    """With its default tolerances, against the float64 reference rounded to the dtype. NaN may equal NaN."""
    import torch

    def tensor(values):
        bits = np.array(cast(values, dtype), order="C")
        return torch.from_numpy(bits.view(f"i{bits.itemsize}")).view(getattr(torch, dtype))

    try:
        torch.testing.assert_close(tensor(got), tensor(want), equal_nan=True)
    except AssertionError:
        return True
    return False


def sweep_op(pool, request):
    alarms, judge_runs = defaultdict(Counter), CaseRunner.results

    def also_count(case_runner, oracle, runs, only=None):
        results = judge_runs(case_runner, oracle, runs, only)
        for result in results if only is None else ():  # with `only`, it is shrinking, which a sweep does not count
            if result.verdict in JUDGED:
                got, dtype = Judge(oracle).tensor_of(result.tensor, runs[0]), oracle.case.dtype
                raises = got is None or assert_close_raises(got, oracle.expected[result.tensor][0], dtype)
                alarms[dtype][result.verdict] += raises
        return results

    started = time.perf_counter()
    with patch.object(CaseRunner, "results", also_count):
        report = run_sweep("", plan_sweep(parse_sweep(request), Limits(), pool.names), pool).report
    return {"report": report.model_dump(mode="json"), "alarms": alarms, "seconds": time.perf_counter() - started}


def print_table(folder):
    counts, alarms = defaultdict(Counter), defaultdict(Counter)
    for file in sorted(folder.glob("*/*.json")):
        saved = json.loads(file.read_text())
        for group, dtypes in GROUPS.items():
            row = saved["report"]["places"][0], group
            for cell in saved["report"]["cells"]:
                counts[row].update(cell["counts"] if cell["dtype"] in dtypes else {})
            for dtype in dtypes:
                alarms[row].update(saved["alarms"].get(dtype, {}))
    print("| place | dtypes | pass | warn | fail | error | skipped | passed | alarms on pass | on warn | on fail |")
    print("| --- | --- |" + " ---: |" * 9)
    for row, found in counts.items():
        if judged := sum(found[verdict] for verdict in JUDGED):
            cells = [f"{found[verdict]:,}" for verdict in (*JUDGED, "error", "skipped")]
            cells += [f"{found['pass'] / judged:.1%}", *(f"{alarms[row][verdict]:,}" for verdict in JUDGED)]
            print(f"| `{row[0]}` | {row[1]} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("places", nargs="*")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--op", action="append")
    parser.add_argument("--dtype", action="append", dest="dtypes")
    parser.add_argument("--order", type=int)
    given = parser.parse_args()
    for place in given.places:
        with Pool([place]) as pool:
            about, folder = pool.describe(pool.given[0]), given.folder / pool.given[0].replace(":", "-")
            if not about.available:
                parser.error(f"{place}: {about.reason}")
            folder.mkdir(parents=True, exist_ok=True)
            for op in given.op or about.ops:
                if not (file := folder / f"{op}.json").exists():
                    asked = {name: getattr(given, name) for name in ("effort", "dtypes", "order")}
                    file.write_text(json.dumps(sweep_op(pool, {"ops": [op], "places": pool.given, **asked})))
    print_table(given.folder)


if __name__ == "__main__":
    main()
