"""How many planted faults a normal sweep misses, and how many honest kernels it fails.

python benchmarks/detection.py [LIST.toml ...]
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "corpus"))

from planting import LISTINGS, as_expected, read_edits

if __name__ == "__main__":
    wrong = 0
    for listing in map(Path, sys.argv[1:] or LISTINGS):
        tally = Counter()
        for name, edit in read_edits(listing).items():
            right = as_expected(edit)
            tally[edit["expect"] == "sound", right] += 1
            if not right:
                print(f"{name}: expected {edit['expect']}", flush=True)
        wrong += tally[False, False] + tally[True, False]
        print(f"{listing.name}: {tally[False, True]} faults found and {tally[False, False]} missed; ", end="")
        print(f"{tally[True, True]} honest kernels accepted and {tally[True, False]} failed", flush=True)
    sys.exit(bool(wrong))
