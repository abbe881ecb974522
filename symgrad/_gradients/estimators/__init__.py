"""Gradient estimators. Each only builds an expression."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._gradients.estimators import antithetic, bernoulli, delta, measure_valued, pathwise, score, surrogate
from symgrad._gradients.estimators.surrogate import LOSS_FUNCTIONS, LOSS_NAMES
from symgrad._gradients.objective import FreshSymbols, Objective, SampleGradient, domain_conditions
from symgrad._symbolic.reading import read

ESTIMATORS: dict[str, Callable[..., SampleGradient]] = {
    "score": score.score,
    "score-mean-baseline": score.mean_baseline,
    "score-optimal-baseline": score.optimal_baseline,
    "score-leave-one-out": score.leave_one_out,
    "score-antithetic": partial(antithetic.antithetic, score.score),
    "score-delta": partial(delta.delta, score.score),
    "pathwise": pathwise.pathwise,
    "pathwise-antithetic": partial(antithetic.antithetic, pathwise.pathwise),
    "pathwise-delta": partial(delta.delta, pathwise.pathwise),
    "measure-valued": partial(measure_valued.measure_valued, False),
    "measure-valued-coupled": partial(measure_valued.measure_valued, True),
    "arm": bernoulli.arm,
    "disarm": bernoulli.disarm,
    "straight-through": bernoulli.straight_through,
    "reinmax": bernoulli.reinmax,
    "gumbel-softmax": bernoulli.gumbel_softmax,
    "surrogate": surrogate.surrogate,
}
# What a sentence calls them, where that is not the name itself.
TITLES = {
    "score-mean-baseline": "mean-baseline score",
    "score-optimal-baseline": "optimal-baseline score",
    "score-leave-one-out": "leave-one-out score",
    "score-antithetic": "antithetic score",
    "score-delta": "delta-method score",
    "pathwise-antithetic": "antithetic pathwise",
    "pathwise-delta": "delta-method pathwise",
    "measure-valued-coupled": "coupled measure-valued",
    "arm": "ARM",
    "disarm": "DisARM",
    "reinmax": "ReinMax",
    "gumbel-softmax": "Gumbel-softmax",
}


def read_options(name: str, given: Mapping[str, object]) -> dict[str, object]:
    """The options of the named estimator, checked and in symbols."""
    if not isinstance(name, str) or name not in ESTIMATORS:
        raise unknown("estimator", name, ESTIMATORS)
    own = {p.name: p for p in inspect.signature(ESTIMATORS[name]).parameters.values() if p.kind is p.KEYWORD_ONLY}
    options: dict[str, object] = {}
    for key, value in given.items():
        if key == "samples":
            options[key] = limits.whole_number("samples", value, 1, limits.SAMPLES)
        elif key not in own:
            raise unknown(f"option of {name},", key, sorted({*own, "samples"}))
        elif key == "reparameterized":
            if value not in (True, False):
                raise InputError(f"reparameterized must be True or False; got {value!r}.")
            options[key] = bool(value)
        else:
            options[key] = read(value, LOSS_FUNCTIONS if key == "loss" else None)
    for key, parameter in own.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"The estimator {name} needs the option {key}, such as {key}='stop(f)*log_p'.")
    return options


def option_parameters(options: Mapping[str, object], objective: Objective) -> frozenset[sp.Symbol]:
    """The parameters that the options bring, such as a symbolic temperature."""
    exprs = [(key, value) for key, value in options.items() if isinstance(value, sp.Basic)]
    found = (value.free_symbols - (LOSS_NAMES if key == "loss" else set()) for key, value in exprs)
    return frozenset().union(*found) - set(objective.measures)


def build(
    name: str, objective: Objective, theta: sp.Symbol, names: FreshSymbols, options: Mapping[str, object]
) -> tuple[SampleGradient, int]:
    """The draw, and how many independent copies of it are averaged."""
    options, builder = dict(options), ESTIMATORS[name]
    copies = 1 if "samples" in inspect.signature(builder).parameters else options.pop("samples", 1)
    assert isinstance(copies, int)
    draw = builder(objective, theta, names, **options)
    written = sp.Tuple(*(value for value in options.values() if isinstance(value, sp.Basic)))
    written = written.replace(lambda node: node.func in LOSS_FUNCTIONS.values(), lambda node: node.args[0])
    conditions = domain_conditions(written, [*objective.measures, *LOSS_NAMES])
    return replace(draw, conditions=(*draw.conditions, *conditions)), copies
