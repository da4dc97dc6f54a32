"""The line that shows how far a long command has come."""

import sys
import threading

_shown = threading.local()


def is_shown() -> bool:
    """Only a terminal and a notebook can overwrite a line."""
    try:
        return sys.stderr.isatty() or "ipykernel" in sys.modules
    except (AttributeError, ValueError):  # A logger stands in for it, or it is closed.
        return False


def show(line: str = "") -> None:
    """Replaces this thread's last line. An empty one clears it."""
    before = getattr(_shown, "line", "")
    if line != before:
        _shown.line = line
        print(f"\r{line:{len(before)}}", end="" if line else "\r", file=sys.stderr, flush=True)
