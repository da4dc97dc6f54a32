"""The `fusesim` command of a pip installation."""

import os
import signal
import sys

from ._commands import PROGRAMS


def main() -> None:
    # Python ignores SIGPIPE. The program would inherit that, and report an error when piped into `head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PROGRAMS / "fusesim", ["fusesim", *sys.argv[1:]])


if __name__ == "__main__":
    main()
