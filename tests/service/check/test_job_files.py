"""Each job in tests/jobs has the outcome that its labels name.

`expect` lists the right verdicts, or is "refused", when `says` is a word of the refusal. `judged` lists the places
that must not be skipped.
"""

import json
from pathlib import Path

import pytest

from crossplace import Refused

JOBS = [path for folder in ("core", "ops") for path in sorted((Path(__file__).parents[2] / "jobs" / folder).iterdir())]


@pytest.mark.parametrize("path", JOBS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_has_the_outcome_that_it_names(check, path):
    job = json.loads(path.read_text(encoding="utf-8"))
    labels = job["labels"]
    if labels["expect"] == "refused":
        with pytest.raises(Refused) as refusal:
            check(**job)
        assert labels["says"] in str(refusal.value).lower()
        return
    checked = check(**job)
    assert checked.verdict in labels["expect"].split(), [r for r in checked.results if r.verdict == checked.verdict]
    judged = {(r.place, r.tensor) for r in checked.results if r.verdict != "skipped"}
    assert set(labels.get("judged", "").split()) <= {place for place, _ in judged}
    assert {(place, tensor) for place, given in job.get("recorded", {}).items() for tensor in given} <= judged
