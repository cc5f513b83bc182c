"""A loaded library, and its ops."""

import collections
import difflib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _native
from ._errors import ArgumentError
from ._signature import Signature, spelt

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function and its arguments, which make the same object in another process."""


class Op(_native.Callable):
    """An op, to be called as a function.

    Inputs go by position or by name, and attributes by name. It returns its output, or a tuple of them.
    An output is allocated unless it is supplied, by its own name or as `out`. An optional one is `None`
    unless it is supplied, or asked for with `NAME=True`.
    """

    name: str
    """The full name, such as `demo::scale_rows`."""
    signature: str
    """The line that declares it."""
    _recipe: Recipe

    def __init__(self, handle: _native.OpHandle) -> None:
        self._signature = parsed = Signature(*self._describe())
        self.name, self.signature = parsed.name, parsed.text
        self.__name__ = self.__qualname__ = parsed.name.rpartition("::")[2]
        self.__doc__ = f"{parsed.text}\n\n{parsed.doc}".rstrip()
        self.__signature__ = parsed.for_python()

    def __repr__(self) -> str:
        return f"<opdock.Op {self.signature}>"

    def __reduce__(self) -> Recipe:
        return self._recipe


class Library:
    """A loaded library, or the plugins of a folder.

    Each op is an attribute by its short name, and an item by its full name. Iterating gives the ops.
    It has no other public attribute, so that none can hide an op.
    """

    def __init__(self, ops: Iterable[Op], title: str, recipe: Recipe) -> None:
        self._ops = {op.name: op for op in ops}
        self._title, self._recipe = title, recipe
        counts = collections.Counter(op.__name__ for op in self)
        for op in self:
            op._recipe = Library.__getitem__, (self, op.name)
            if counts[op.__name__] == 1 and not hasattr(Library, op.__name__):
                vars(self).setdefault(op.__name__, op)
                vars(self).setdefault(spelt(op.__name__, counts), op)
        self.__doc__ = "\n\n".join([title, *(op.__doc__ or "" for op in self)])

    def __getitem__(self, name: str) -> Op:
        found = [op for op in self if name in (op.name, op.__name__)]
        if len(found) != 1:
            raise ArgumentError(self._lack(name), "unknown_op")
        return found[0]

    def __getattr__(self, name: str) -> Op:
        raise AttributeError(name if name.startswith("_") else self._lack(name))

    def _lack(self, name: str) -> str:
        alike = [op.name for op in self if op.__name__ == name]
        if alike:
            return f"{name} may be {' or '.join(alike)}; write library[{alike[0]!r}]"
        names = [op.name if "::" in name else op.__name__ for op in self]
        near = difflib.get_close_matches(name, names) or names[:10]
        hint = f"it has {', '.join(near)}" if near else "it has no ops"
        return f"{self._title} has no op {name}; {hint}"

    def __contains__(self, name: object) -> bool:
        return any(name in (op, op.name, op.__name__) for op in self)

    def __iter__(self) -> Iterator[Op]:
        return iter(self._ops.values())

    def __repr__(self) -> str:
        return f"<opdock.Library {self._title}>"

    def __reduce__(self) -> Recipe:
        return self._recipe
