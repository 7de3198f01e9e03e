"""Planting the corpus's edits in the sound kernel file, and judging a sweep of the result."""

import tempfile
import tomllib
from functools import cache
from pathlib import Path

from crossplace.service.config import Limits
from crossplace.service.schemas.sweep import Sweep
from crossplace.service.sweep.plan import plan_sweep
from crossplace.service.sweep.run import run_sweep
from crossplace.workers.process.pool import Pool

CORPUS = Path(__file__).parent
LISTINGS = sorted(CORPUS.glob("*.toml"))
SOUND = (CORPUS / "sound.py.txt").read_text(encoding="utf-8")


def read_edits(listing):
    return tomllib.loads(listing.read_text(encoding="utf-8"))


def planted(edit):
    if edit["old"] not in SOUND:
        raise ValueError(f"the sound file does not hold {edit['old']!r}")
    return SOUND.replace(edit["old"], edit["new"])


@cache
def swept(op, source, dtypes):
    """The report of a normal sweep of `op` in a kernel file. `dtypes` is a tuple, or None for all of the file's."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "edited.py")
        file.write_text(source, encoding="utf-8")
        with Pool([str(file)]) as pool:
            plan = plan_sweep(Sweep(ops=[op], dtypes=dtypes, places=pool.given), Limits(), pool.names)
            return run_sweep("", plan, pool).report


def as_expected(edit, dtypes=None):
    report = swept(edit["op"], planted(edit), dtypes)
    # A file that does not load gives errors too, which must not count as finding its fault.
    if any(finding.failed_to_start for finding in report.findings):
        return False
    counts = report.counts
    alarmed = counts["fail"] + counts["error"] > 0
    if edit["expect"] == "sound":
        return not alarmed and counts["pass"] > 0
    return alarmed or (edit["expect"] == "flag" and counts["warn"] > swept(edit["op"], SOUND, dtypes).counts["warn"])
