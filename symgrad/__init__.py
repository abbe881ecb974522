"""Exact answers about stochastic gradients.

The names in `_api` load when the first of them is used, so that `symgrad --help` does not wait for SymPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from symgrad import _legacy

_legacy.install()

if TYPE_CHECKING:
    from symgrad import plots as plots
    from symgrad import testing as testing
    from symgrad._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name in ("plots", "testing"):
            return import_module(f"symgrad.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = import_module("symgrad._api")
            globals().update({key: getattr(api, key) for key in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'symgrad' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "plots", "testing"]
