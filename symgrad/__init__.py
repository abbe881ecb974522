"""Exact answers about stochastic gradients.

The names in `_api` load when the first of them is used. So `symgrad --help` does not wait for SymPy, and work on
gradients does not wait for the samplers.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from symgrad import _legacy

_legacy.install()

if TYPE_CHECKING:
    from symgrad import plots as plots
    from symgrad import testing as testing
    from symgrad._api.gradients import *  # noqa: F403
    from symgrad._api.samplers import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name in ("plots", "testing"):
            return import_module(f"symgrad.{name}")
        sides = (import_module(f"symgrad._api.{side}") for side in ("gradients", "samplers"))
        if name == "__all__":
            return sorted(key for side in sides for key in side.__all__)
        for side in sides if not name.startswith("_") else ():
            if name in side.__all__:
                return globals().setdefault(name, getattr(side, name))
        raise AttributeError(f"module 'symgrad' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "plots", "testing"]
