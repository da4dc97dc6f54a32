"""The `fusesim` command of a pip installation."""

import os
import signal
import sys

from ._commands import PROGRAMS


def main() -> None:
    # The program would inherit that Python ignores this, and then complain of a reader such as `head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PROGRAMS / "fusesim", ["fusesim", *sys.argv[1:]])


if __name__ == "__main__":
    main()
