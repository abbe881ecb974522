"""The table of gradient estimators, and their options. Each estimator only builds an expression.

A builder takes the objective, θ and a source of fresh symbols. Its keyword-only arguments are its options.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._gradients.estimators import antithetic, arm, delta, measure_valued, pathwise, relaxed, score, surrogate
from symgrad._gradients.estimators.detached import detached
from symgrad._gradients.estimators.surrogate import LOSS_NAMES, LOSS_WORDS
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.requirements import domain_conditions
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._gradients.tangents import without_stops
from symgrad._probability.families.family import read_argument
from symgrad._probability.program import Program, merged, put
from symgrad._probability.words import largest, pooled
from symgrad._symbolic.conditions import Condition, domain_of, domains_in
from symgrad._symbolic.nodes import Mean, Rank
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.reading import name_of, read, read_with_named_parts
from symgrad._symbolic.typed import Typed

_STATISTICS = Mean, Rank, pooled, largest, surrogate.var, surrogate.std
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
    "hybrid": pathwise.hybrid,
    "measure-valued": partial(measure_valued.measure_valued, False),
    "measure-valued-coupled": partial(measure_valued.measure_valued, True),
    "arm": partial(arm.arm, False),
    "disarm": partial(arm.arm, True),
    "straight-through": relaxed.straight_through,
    "reinmax": relaxed.reinmax,
    "gumbel-softmax": relaxed.gumbel_softmax,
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
# What the literature calls them, in lower case.
_KNOWN_AS = {
    **dict.fromkeys(["reinforce", "score-function", "likelihood-ratio"], "score"),
    **dict.fromkeys(["rloo", "reinforce-leave-one-out", "leave-one-out", "loo"], "score-leave-one-out"),
    **dict.fromkeys(["reparameterization", "reparameterisation", "reparam"], "pathwise"),
    **dict.fromkeys(["st", "ste"], "straight-through"),
    "concrete": "gumbel-softmax",
}


def usual(objective: Objective, thetas: Iterable[sp.Symbol]) -> list[str]:
    """The names worth trying when none is asked for: those that need no option, and are not another in disguise."""
    mixed = any(pathwise.is_mixed(objective, theta) for theta in thetas)
    return [name for name in ESTIMATORS if name != "surrogate" and (name != "hybrid" or mixed)]


def read_options(name: str, given: Mapping[str, object]) -> dict[str, object]:
    """The options of the named estimator, checked and in symbols."""
    if isinstance(name, str) and name not in ESTIMATORS and name.lower() in _KNOWN_AS:
        raise InputError(f"Unknown estimator {name!r}. Here it is called {_KNOWN_AS[name.lower()]!r}.")
    if not isinstance(name, str) or name not in ESTIMATORS:
        raise unknown("estimator", name, ESTIMATORS)
    own = {p.name: p for p in inspect.signature(ESTIMATORS[name]).parameters.values() if p.kind is p.KEYWORD_ONLY}
    if stray := next((key for key in given if key not in (*own, "samples", "detach_log_p")), None):
        raise unknown(f"option of {name},", stray, sorted({*own, "samples", "detach_log_p"}))
    for key, parameter in own.items():
        if parameter.default is parameter.empty and key not in given:
            raise InputError(f"The estimator {name} needs the option {key}, such as {key}='stop(f)*log_p'.")
    return {key: _read_option(key, value) for key, value in given.items()}


def _read_option(key: str, value: object) -> object:
    if key == "samples":
        size = read(value) if isinstance(value, str | sp.Expr) else value
        if isinstance(size, sp.Expr) and size.free_symbols:
            return size
        return sp.Integer(limits.whole_number("samples", size, 1, limits.SAMPLES))
    if key == "reparameterized" and isinstance(value, list | tuple | set | frozenset):
        return tuple(symbol(name_of(name)) for name in value)
    if key in ("reparameterized", "detach_log_p", "hard"):
        if isinstance(value, Iterable) or value not in (True, False):
            or_else = ", or a list of the variables that move" * (key == "reparameterized")
            raise InputError(f"{key} must be True or False{or_else}; got {value!r}.")
        return bool(value)
    return read_with_named_parts(value, LOSS_WORDS).expr if key == "loss" else read_argument(value).expr


def option_parameters(options: Mapping[str, object], objective: Objective) -> frozenset[sp.Symbol]:
    """The parameters that the options bring, such as a symbolic temperature."""
    exprs = [(key, value) for key, value in options.items() if isinstance(value, sp.Basic)]
    found = (value.free_symbols - (LOSS_NAMES if key == "loss" else set()) for key, value in exprs)
    return frozenset().union(*found) - (objective.names - objective.parameters)


def build(
    name: str, objective: Objective, thetas: Sequence[sp.Symbol], names: FreshSymbols, options: Mapping[str, object]
) -> tuple[list[SampleGradient], sp.Expr]:
    """An entry for each parameter, all over the same draws, and how many independent runs of them are averaged."""
    builder, own = ESTIMATORS[name], dict(options)
    is_detached = own.pop("detach_log_p", False)
    typed = {key: value for key, value in own.items() if isinstance(value, sp.Expr) and key != "loss"}
    if source := objective.source:
        typed = {key: source.bound(value, f"The {key}") for key, value in typed.items()}
    constants = {key: objective.resolved(value) for key, value in typed.items()}
    own |= constants
    conditions = domain_conditions(sp.Tuple(*constants.values()), objective.program)
    samples = constants.get("samples", sp.S.One)
    if samples.free_symbols & {*objective.program.names, *thetas}:
        raise InputError(f"samples must be a whole number, or a parameter of its own such as 'N'; got {samples}.")
    why = f"the number of samples, {samples}, must be a positive whole number"
    conditions += [Condition(samples, ">", why), Condition(samples, "whole", why)]
    is_group = "samples" in inspect.signature(builder).parameters
    if not is_group:
        own.pop("samples", None)
    chosen, plain = (partial(detached, each) if is_detached else each for each in (builder, ESTIMATORS["pathwise"]))
    entries = _entries(partial(chosen, objective, **own), partial(plain, objective), thetas, names)
    program = Program(merged(*(entry.draws for entry in entries)))
    draws, values = program.inlined(entry.expr for entry in entries)
    return [
        replace(
            entry,
            expr=put(entry.expr, values),
            draws=draws,
            conditions=(*entry.conditions, *conditions),
            suspects=entry.suspects and tuple(replace(s, missing=put(s.missing, values)) for s in entry.suspects),
        )
        for entry in entries
    ], sp.S.One if is_group else samples


def _entries(
    builder: Callable[..., SampleGradient],
    otherwise: Callable[..., SampleGradient],
    thetas: Sequence[sp.Symbol],
    names: FreshSymbols,
) -> list[SampleGradient]:
    """An estimator for discrete choices leaves the parameters that reach none, such as a decoder's, to `otherwise`."""
    built, unreached = dict[sp.Symbol, SampleGradient](), []
    for theta in thetas:
        try:
            built[theta] = builder(theta, names)
        except relaxed.NoChoiceReached as refusal:
            unreached.append(str(refusal))
    if not built:
        raise InputError(unreached[0])
    shared_bias = next(iter(built.values())).bias  # a relaxed draw changes every entry
    for theta in (theta for theta in thetas if theta not in built):
        plain = otherwise(theta, names)
        built[theta] = replace(plain, bias=plain.bias or shared_bias)
    return [built[theta] for theta in thetas]


def _refuse_cancelled_statistics(typed: Typed) -> None:
    """A division by a statistic of the group cannot be judged once it has cancelled, as in mean(f)/mean(f)."""
    judged = sp.Tuple(*(needs.expr for needs in domains_in(typed.expr).values())).atoms(*_STATISTICS)
    for part in typed.parts:
        if (needs := domain_of(part)) and needs.expr.atoms(*_STATISTICS) - judged:
            signed = needs.expr.replace(lambda node: isinstance(node, _STATISTICS), _with_its_sign)
            if not (signed.is_nonnegative if needs.relation == ">=" else signed.is_positive):
                raise InputError(f"In the loss, {quoted(part)} cancels, though it may be undefined. Leave it out.")


def _with_its_sign(statistic: sp.Expr) -> sp.Expr:
    """A symbol that has what is known of the statistic's sign."""
    if isinstance(statistic, Rank | surrogate.var | surrogate.std) or statistic.args[0].is_nonnegative:
        is_positive = isinstance(statistic, Mean | pooled | largest) and statistic.args[0].is_positive
        return sp.Dummy(positive=True) if is_positive else sp.Dummy(nonnegative=True)
    return sp.Dummy(real=True)


def typed_parts(options: Mapping[str, object], objective: Objective) -> list[sp.Expr]:
    """The parts of the options, as the user gave them, that may be undefined and are functions of a single draw.

    A part that holds a mean or a sum is judged where it stands in the estimator.
    """
    found = []
    for key in options.keys() & {"loss", "baseline", "temperature"}:
        typed = read_with_named_parts(options[key], LOSS_WORDS)
        _refuse_cancelled_statistics(typed)
        for part in objective.source.parts_of(typed, f"The {key}") if objective.source else typed.parts:
            if not part.has(*_STATISTICS):
                cost = {surrogate.COST: objective.cost} if key == "loss" else {}
                found.append(objective.resolved(without_stops(part)).xreplace(cost))
    return sorted(found, key=sp.default_sort_key)
