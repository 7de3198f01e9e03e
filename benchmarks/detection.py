"""How many planted faults a normal sweep misses, and how many honest kernels it fails.

python benchmarks/detection.py [LIST.toml ...]
"""

import sys
import tempfile
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

from crossplace.service.config import Limits
from crossplace.service.schemas.sweep import Sweep
from crossplace.service.sweep.plan import plan_sweep
from crossplace.service.sweep.run import run_sweep
from crossplace.workers.process.pool import Pool

CORPUS = Path(__file__).parents[1] / "tests" / "corpus"
SOUND = (CORPUS / "sound.py.txt").read_text()


@cache
def counts(op, source):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "edited.py")
        file.write_text(source)
        with Pool([str(file)]) as pool:
            plan = plan_sweep(Sweep(ops=[op], places=pool.given), Limits(), pool.names)
            return run_sweep("", plan, pool).report.counts


def as_expected(edit):
    assert edit["old"] in SOUND
    found = counts(edit["op"], SOUND.replace(edit["old"], edit["new"]))
    alarmed = found["fail"] + found["error"] > 0
    if edit["expect"] == "sound":
        return not alarmed and found["pass"] > 0
    return alarmed or (edit["expect"] == "flag" and found["warn"] > counts(edit["op"], SOUND)["warn"])


if __name__ == "__main__":
    wrong = 0
    for listing in map(Path, sys.argv[1:] or sorted(CORPUS.glob("*.toml"))):
        tally = Counter()
        for name, edit in tomllib.loads(listing.read_text()).items():
            right = as_expected(edit)
            tally[edit["expect"] == "sound", right] += 1
            if not right:
                print(f"{name}: expected {edit['expect']}", flush=True)
        wrong += tally[False, False] + tally[True, False]
        print(f"{listing.name}: {tally[False, True]} faults found and {tally[False, False]} missed; ", end="")
        print(f"{tally[True, True]} honest kernels accepted and {tally[True, False]} failed", flush=True)
    sys.exit(bool(wrong))
