"""Pickles that outlive a move of the code: they hold constructor arguments, a format number and public names alone."""

import pkgutil
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from symgrad._base.errors import InputError

FORMAT = 3  # the pickles of version 0.1.0 are format 1, and `symgrad._legacy` opens them

_CLASSES: dict[str, type] = {}


@dataclass(frozen=True)
class _PublicFunction:
    """A function that is pickled by its public path, and not by the module that defines it."""

    path: str

    def __call__(self, *arguments: object) -> object:
        return pkgutil.resolve_name(self.path)(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.path,)


class Pickled:
    """Pickles an object as a call of its constructor, without whatever it has worked out since.

    A subclass is found again by its name, so that name and its constructor's keywords are part of the format.
    """

    _public: ClassVar[str] = "Chain"  # a class in `symgrad` whose import also defines this one

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("symgrad."):
            _CLASSES[cls.__name__] = cls

    def _arguments(self) -> dict[str, Any]:
        """The constructor's keywords. By default they are a dataclass's fields."""
        return {part.name: getattr(self, part.name) for part in fields(self)}  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:
        name = next(kind.__name__ for kind in type(self).__mro__ if kind in _CLASSES.values())
        return _PublicFunction(f"symgrad:{self._public}._restore"), (FORMAT, name, self._arguments())

    @staticmethod
    def _restore(version: int, name: str, arguments: dict[str, Any]) -> object:
        if version > FORMAT:
            raise InputError(f"This {name} was pickled by a later symgrad, in format {version}. Upgrade to open it.")
        return _CLASSES[name](**arguments)
