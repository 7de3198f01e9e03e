"""The built-in places. A file here is the place of that name.

It has `open_place(mode) -> Place`, and `MODES`, a pattern for what may follow the colon. It imports its device's
library only inside `open_place`, because the service imports the file too.
"""
