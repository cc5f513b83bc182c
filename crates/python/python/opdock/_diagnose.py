"""Why a library does not load."""

import importlib.machinery
import json
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from . import _native, _trial
from ._errors import ArgumentError, Error, LoadError


class Report:
    """The result of `check` or `doctor`. It prints as text, and is true if all is well."""

    ok: bool
    data: dict[str, Any]
    """What the command of the same name prints with `--json`."""
    error: Error | None
    """For a `check` that failed, the cause and the remedy."""

    def __init__(self, ok: bool, text: str, data: dict[str, Any], error: Error | None = None) -> None:
        self.ok, self._text, self.data, self.error = ok, text, data, error

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._text


def check(path: str | os.PathLike[str], *, timeout: float = 30) -> Report:
    """Says whether a library, or every library in a folder, loads in a new process, and if not, why.

    None of its code runs in this process. `timeout` is the seconds that its start-up code may take.
    """
    path = os.fsdecode(path)
    interpreter, script = _trial.command()
    command = [interpreter, *script, "check", "--json", f"--timeout={timeout}", "--", path]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    try:
        data = json.loads(ended.stdout)
    except ValueError:
        said = ended.stderr.decode(errors="replace").strip()
        raise Error(f"the check of {path} ended with status {ended.returncode}: {said}") from None
    if ended.returncode == 2:
        raise ArgumentError(data["error"]["message"])

    lines = []
    for file in data.get("files", [data]):
        if file["error"]:
            lines.append(f"error: {LoadError(**_problem(file['error']))}")
            continue
        plugin = file["plugin"] and ", and its plugin {name} {version} initialises".format(**file["plugin"])
        how = "loads" if file.get("loaded", True) else "was read, and nothing is amiss"
        lines.append(f"ok: {file['path']} {how}{plugin or ''}")
        lines.extend(f"warning: {Error(**_problem(warning))}" for warning in file["warnings"])
    error = LoadError(**_problem(data["error"])) if data["error"] else None
    return Report(error is None, "\n".join(lines), data, error)


def _problem(data: dict[str, Any]) -> dict[str, Any]:
    return {key: data[key] for key in ("message", "code", "help")}


def explain(error: BaseException) -> Error:
    """The cause and the remedy of an `ImportError` or `OSError` from any native module, to print or raise.

    Call it in the process that failed. It follows the errors that this one was raised from, and runs no
    code of the library. If no library is to blame, the result has the same message and the code `other`.
    """
    if not isinstance(error, BaseException):
        raise ArgumentError(f"explain takes an exception, and not a {type(error).__name__}")
    found = next(filter(None, map(_explain_one, _chain(error))), None) or Error(str(error))
    if found.__cause__ is None and not any(found is link for link in _chain(error)):
        found.__cause__ = error
    return found


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _explain_one(error: BaseException) -> Error | None:
    if isinstance(error, Error):
        # One without a code may only wrap the system loader's.
        return error if error.code != "other" or error.__cause__ is None else None
    if isinstance(error, ModuleNotFoundError):
        return _for_another_python(error.name or "")
    path, message = None, str(error)
    if isinstance(error, ImportError):
        path = error.path if (error.path or "").endswith((".so", ".pyd")) else None
        if path and message.startswith(("cannot import name", "dynamic module does not define")):
            return None
    elif isinstance(error, OSError):
        path = _opened_by_ctypes(error)
    if path is None and isinstance(error, (ImportError, OSError)):
        # cffi quotes the file that it was given. Otherwise the loader's text starts with the one at fault.
        quoted = re.match(r"cannot load library '(.+?)': (.*?)(\.  Additionally.*)?$", message, re.DOTALL)
        bare = re.match(r"([^:\n]+\.(?:so[.\d]*|dylib|dll)): ", message)
        path, message = (quoted[1], quoted[2]) if quoted else (bare and bare[1], message)
    return None if path is None else _native.explain(path, message)


def _opened_by_ctypes(error: OSError) -> str | None:
    """The loader's text names only the dependency that is missing, and not what needed it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or frames[-1].f_globals.get("__name__") != "ctypes":
        return None
    name = frames[-1].f_locals.get("name")
    return os.fsdecode(name) if isinstance(name, (str, bytes, os.PathLike)) else None


def _for_another_python(module: str) -> Error | None:
    package, _, name = module.rpartition(".")
    folders = list(getattr(sys.modules.get(package), "__path__", [])) if package else sys.path
    # A package that fails to import is forgotten, so its folder is looked for too.
    folders = folders or [os.path.join(root, *package.split(".")) for root in sys.path]
    wanted = importlib.machinery.EXTENSION_SUFFIXES
    for folder in folders:
        try:
            files = sorted(os.listdir(folder or "."))
        except OSError:
            continue
        for file in files:
            if re.fullmatch(re.escape(name) + r"\.[^.]+\.(so|pyd)", file) and file[len(name) :] not in wanted:
                return LoadError(
                    f"cannot import {module}\n  {os.path.join(folder, file)} is built for another Python "
                    f"or machine, and this one takes {name}{wanted[0]}",
                    "wrong_python",
                    f"install or build it again with {sys.executable}",
                )
    return None
