"""A compiled model."""

import datetime
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from . import _native
from ._errors import ArgumentError
from ._library import Recipe
from ._tensors import TensorLike


class Port(NamedTuple):
    """An input or an output of a model."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    """A size may be a name, or unknown. It is `None` if even the rank is unknown."""


class Model:
    """A compiled model, which any number of threads may run."""

    backend: str
    device: str
    inputs: list[Port]
    outputs: list[Port]

    def __init__(self, compile: Callable[[], _native.Model], recipe: Recipe) -> None:
        self._compile, self._recipe = compile, recipe
        self._load()

    def _load(self) -> None:
        self._model = self._compile()
        self.backend, self.device, *ports = self._model.describe()
        self.inputs, self.outputs = (
            [Port(name, dtype, None if shape is None else tuple(shape)) for name, dtype, shape in side]
            for side in ports
        )
        self._process = os.getpid()

    def run(
        self,
        inputs: Mapping[str, TensorLike],
        *,
        outputs: Iterable[str] = (),
        out: Mapping[str, TensorLike] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Runs it, and returns its outputs by name. Ctrl-C cancels the run.

        `outputs` names the only ones to return, and `out` has tensors to write some into. `timeout` is in
        seconds. After a run that failed or was cancelled, the contents of `out` are unspecified.
        """
        for what, named in ("inputs", inputs), ("out", {} if out is None else out):
            if not isinstance(named, Mapping) or not all(isinstance(name, str) for name in named):
                example = (
                    f"{{{(self.inputs if named is inputs and self.inputs else self.outputs)[0].name!r}: x}}"
                )
                raise ArgumentError(
                    f"cannot run the model: {what} must map names to tensors, as in {example}"
                )
        if timeout is not None and not timeout >= 0:
            raise ArgumentError(f"cannot run the model: the timeout is {timeout}")
        # A forked child has none of the threads that its parent's model runs on.
        if self._process != os.getpid():
            self._load()
        return self._model.run(
            list(inputs.items()),
            [outputs] if isinstance(outputs, str) else list(outputs),
            list(out.items()) if out else [],
            None if timeout is None else datetime.timedelta(seconds=min(float(timeout), 1e9)),
            threading.get_ident() == threading.main_thread().ident,
        )

    def __repr__(self) -> str:
        return f"<opdock.Model on {self.backend} and {self.device}>"

    def __reduce__(self) -> Recipe:
        return self._recipe
