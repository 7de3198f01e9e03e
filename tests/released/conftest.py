"""Each folder here, such as v1, holds what a release wrote and answered. Today's code must still honour it."""

import sys
from pathlib import Path

# The service's tests have the code that starts a service as a user does.
sys.path.append(str(Path(__file__).parents[1] / "service"))

# The test files that a release wrote are data.
collect_ignore_glob = ["v*/*"]
