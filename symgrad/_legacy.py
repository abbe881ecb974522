"""Opens the pickles of version 0.1.0, which name private modules that have since moved.

An import hook answers for those modules, and their classes are looked up only when a pickle asks for them.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

_CHAINS = "symgrad._analysis.chains"

# For each old module, where its classes are now. Those that are not listed have stand-ins below.
_MOVED = {
    "symgrad._core.value": {"Value": "symgrad"},
    "symgrad._reading.columns": {"Column": "symgrad._data.columns"},
    "symgrad._models.regression": {},
    "symgrad._models.sums": {},
    f"{_CHAINS}.advice": {"Advice": "symgrad"},
    f"{_CHAINS}.budget": {"BudgetPlan": "symgrad._sgmcmc.advice.budget"},
    f"{_CHAINS}.chain": {"Chain": "symgrad"},
    f"{_CHAINS}.regression": {},
    f"{_CHAINS}.report": {},
    f"{_CHAINS}.results": dict.fromkeys(["Moments", "Run", "RunAverage"], "symgrad._sgmcmc.results"),
    f"{_CHAINS}.sampling": {},
}
_PACKAGES = {"symgrad._core", "symgrad._reading", "symgrad._models", "symgrad._analysis", _CHAINS}


def _become(stand_in: object, kind: type, **arguments: Any) -> None:
    """A pickle already holds the object when it hands over the state, so the object changes class in place."""
    stand_in.__class__ = kind
    kind.__init__(stand_in, **arguments)  # type: ignore[misc]


class _RegressionStandIn:
    def __setstate__(self, state: dict[str, Any]) -> None:
        (*features, response), prior, noise = state["_model"]
        named = SimpleNamespace(items=lambda: [(column.name, column.cells) for column in features])
        data = {"features": named, "target": {response.name: response.cells}}
        _become(self, import_module("symgrad").Regression, **data, prior_variance=prior, noise_variance=noise)


class _ChainReportStandIn:
    def __setstate__(self, state: dict[str, Any]) -> None:
        """That version asked its chain for these verdicts when they were needed. Its words show what they were."""
        results, schedule = import_module("symgrad._sgmcmc.results"), state.pop("_schedule")
        del state["_squares"]
        notes, stable = " ".join(state["notes"]), state["stationary"] is not None
        if is_exact := not state["summary"].endswith("sampled only."):
            finite = None if "not be shown finite" in notes else stable and "fourth moment is infinite" not in notes
            proven = finite is False or len(state["posterior"].mean) == 1
            state |= {"stable": stable, "fourth_moment": results.FourthMoment(finite, proven)}
        plan = results.RunPlan(**vars(schedule))
        _become(self, import_module("symgrad").ChainReport, **state, _exact=is_exact, _plan=plan)


_STAND_INS: dict[str, Callable[..., object]] = {
    "Regression": _RegressionStandIn,
    "ChainReport": _ChainReportStandIn,
    "LinearModel": lambda *parts: parts,
    "Sums": lambda columns: columns,
    "Schedule": SimpleNamespace,
}


class _OldModules:
    """A finder and a loader, as `importlib.abc` describes them."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_old = name in _MOVED or name in _PACKAGES
        return ModuleSpec(name, self, is_package=name in _PACKAGES) if is_old else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        moved = _MOVED.get(module.__name__, {})
        vars(module).update(_STAND_INS | {name: getattr(import_module(home), name) for name, home in moved.items()})


def install() -> None:
    if not any(isinstance(finder, _OldModules) for finder in sys.meta_path):
        sys.meta_path.append(_OldModules())
