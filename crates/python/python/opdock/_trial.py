"""The trial program: an interpreter that loads a library first, and may crash instead of the caller.

Each trial starts it twice, so it imports only the native module. As it is an interpreter, it can also
load libraries that need Python's own symbols.
"""

import sys


def command() -> tuple[str, list[str]]:
    """The interpreter and the arguments that run this file."""
    return sys.executable or "python3", ["-S", "-W", "ignore", __file__]


if __name__ == "__main__":
    sys.path.insert(0, __file__.removesuffix("_trial.py"))
    _signal = __import__("_signal")
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    native = __import__("_native")
    native.set_trial_script(*command())
    sys.exit(native.main(["opdock", *sys.argv[1:]]))
