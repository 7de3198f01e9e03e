"""Reading what a library's native code logs, which is the only sign that some give of a fallback to the CPU."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def overheard(listener: Callable[[str], None]) -> Iterator[None]:
    """Give `listener` what the block wrote to standard error, which is then written there after all."""
    with tempfile.TemporaryFile() as copy, open(os.dup(2), "wb") as original:
        sys.stderr.flush()
        os.dup2(copy.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), 2)
            copy.seek(0)
            original.write(written := copy.read())
            listener(written.decode(errors="replace"))
