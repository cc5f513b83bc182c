"""The `opdock` command."""

import os
import signal
import sys

from . import _native


def main() -> int:
    """Runs the command line on this process's arguments, and returns its exit status."""
    # No Python code runs until the command ends, so Python's own handler would swallow Ctrl-C.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The command then finds the libraries of this environment's wheels without its being activated.
    if sys.prefix != sys.base_prefix:
        os.environ["VIRTUAL_ENV"] = sys.prefix
    return _native.main(["opdock", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
