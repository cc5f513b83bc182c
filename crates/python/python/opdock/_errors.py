"""The exceptions, and the log."""

import logging

logger = logging.getLogger("opdock")


class Error(Exception):
    """A failure of opdock. It prints as its message, and then a `help:` line for each remedy."""

    message: str
    """What happened and why. Its wording may change."""
    code: str
    """A stable key to branch on, such as `missing_dependency`."""
    help: str | None
    """What to do about it, with a line for each remedy."""

    def __init__(self, message: str, code: str = "other", help: str | None = None) -> None:
        super().__init__(message)
        self.message, self.code, self.help = message, code, help

    def __str__(self) -> str:
        return "\nhelp: ".join([self.message, *(self.help or "").splitlines()])


class LoadError(Error):
    """A library or a model cannot be loaded."""


class ArgumentError(Error, TypeError, ValueError):
    """A call does not fit its op or model, and nothing has run."""

    def __init__(self, message: str, code: str = "invalid_argument", help: str | None = None) -> None:
        super().__init__(message, code, help)


class RunError(Error):
    """A kernel or a model failed, or ran out of time."""


class DeviceError(Error):
    """A device or its driver cannot be used."""


def log(records: list[tuple[int, str]]) -> None:
    """Logs what opdock and its plugins said during a call."""
    for level, text in records:
        logger.log(level, "%s", text)
