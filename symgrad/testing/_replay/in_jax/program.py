"""Rewrites a traced program so that each of its `draw` operations calls back to Python, in a fixed order.

The program is traced after `grad` and `vmap` have done their work, since neither can pass through a callback. XLA may
run independent draws in any order, and a path could then not be replayed. So each draw takes a `turn` from the one
before it, and hands it on. JAX's own ordered callbacks do the same, at about 15 times the cost.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from symgrad._base.errors import InputError
from symgrad.testing._replay.in_jax.samplers import DrawRequest, draw_p

DrawAnswer = Callable[[DrawRequest, np.ndarray, np.ndarray], np.ndarray | None]  # None ends the run
KeyFlags = Sequence[bool]  # for each variable, whether it is made from the bits of a key among the inputs

FOREIGN_KEY = (
    "The code draws from a JAX key that does not come from its inputs, so each call makes the same draws. Pass that "
    "key as an input, or make those draws beforehand."
)
_ABANDONED = -1  # the turn after a draw that got no answer
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr"}
CALLS |= dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr")


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """All of them, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def keyed_outputs(program: Jaxpr | ClosedJaxpr, inputs: KeyFlags) -> list[bool]:
    """Which outputs are made from the flagged inputs, other than as the key of a draw."""
    jaxpr = _closed(program).jaxpr
    keyed = _keyed_variables(jaxpr, inputs)
    return _flags(jaxpr.outvars, keyed)


def evaluate(program: Jaxpr | ClosedJaxpr, flags: KeyFlags, answer: DrawAnswer, turn: Any, *inputs: Any) -> list[Any]:
    """The next turn and the program's outputs. `answer` gives the draws whose key is made from a flagged input."""
    closed = _closed(program)
    jaxpr = closed.jaxpr
    keyed = _keyed_variables(jaxpr, flags)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        turn, *results = _apply(equation, _flags(equation.invars, keyed), answer, turn, read(equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return [turn, *read(jaxpr.outvars)]


def _apply(equation: JaxprEqn, flags: KeyFlags, answer: DrawAnswer, turn: Any, operands: list[Any]) -> Sequence[Any]:
    primitive, options = equation.primitive, equation.params
    if primitive is draw_p:
        return _drawn(equation, flags[0], answer, turn, operands)
    if not any(inner.primitive is draw_p for jaxpr in jaxprs_in_params(options) for inner in equations(jaxpr)):
        with equation.ctx.manager:
            results = primitive.bind(*operands, **primitive.get_bind_params(options))
        return [turn, *results] if primitive.multiple_results else [turn, results]
    if primitive.name in CALLS:
        return evaluate(options[CALLS[primitive.name]], flags, answer, turn, *operands)
    if primitive.name == "cond":
        branches = [partial(evaluate, branch, flags[1:], answer) for branch in options["branches"]]
        return jax.lax.switch(operands[0], branches, turn, *operands[1:])
    if primitive.name == "scan":
        return _scan(options, _settled(equation, flags), answer, turn, operands)
    if primitive.name == "while":
        return _while(options, _settled(equation, flags), answer, turn, operands)
    raise InputError(f"The code draws inside JAX's {primitive.name}, which cannot be replayed. Draw outside it.")


def _drawn(equation: JaxprEqn, is_random: bool, answer: DrawAnswer, turn: Any, operands: list[Any]) -> Any:
    if not is_random:
        raise InputError(FOREIGN_KEY)
    sampler = equation.params["sampler"]

    def fill(_: Any, results: Any, turn: Any, key_data: Any, parameters: Any) -> None:
        drawn = answer(sampler, np.asarray(key_data), np.asarray(parameters).copy())
        np.asarray(results[0])[...] = _ABANDONED if drawn is None else np.asarray(turn) + 1
        np.asarray(results[1])[...] = 1 if drawn is None else drawn

    shapes = jax.ShapeDtypeStruct((), np.int32), jax.ShapeDtypeStruct(operands[1].shape[:-1], sampler.dtype)
    return buffer_callback(fill, shapes)(turn, *operands)


def _scan(options: dict[str, Any], flags: KeyFlags, answer: DrawAnswer, turn: Any, operands: list[Any]) -> list[Any]:
    fixed, carried = options["num_consts"], options["num_carry"]

    def body(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = evaluate(options["jaxpr"], flags, answer, carry[0], *operands[:fixed], *carry[1:], *row)
        return results[: 1 + carried], results[1 + carried :]

    start, rows = [turn, *operands[fixed : fixed + carried]], operands[fixed + carried :]
    carry, stacked = jax.lax.scan(body, start, rows, length=options["length"], reverse=options["reverse"])
    return [*carry, *stacked]


def _while(options: dict[str, Any], flags: KeyFlags, answer: DrawAnswer, turn: Any, operands: list[Any]) -> list[Any]:
    tested, fixed = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]

    def with_test(turn: Any, carry: list[Any]) -> list[Any]:
        test_flags = [*flags[:tested], *flags[fixed:]]
        return [*evaluate(options["cond_jaxpr"], test_flags, answer, turn, *operands[:tested], *carry), *carry]

    def body(state: list[Any]) -> list[Any]:
        turn, running, *carry = state
        turn, *results = evaluate(options["body_jaxpr"], flags[tested:], answer, turn, *operands[tested:fixed], *carry)
        return with_test(turn, next_carry(running, results, carry))

    def goes_on(state: list[Any]) -> Any:
        return (state[0] != _ABANDONED) & state[1].any()

    turn, _, *carry = jax.lax.while_loop(goes_on, body, with_test(turn, operands[fixed:]))
    return [turn, *carry]


def next_carry(running: Any, results: list[Any], carry: list[Any]) -> list[Any]:
    """Under vmap a `while` has a test for each lane, and lanes that have stopped stay put."""
    masks = [jax.lax.broadcast_in_dim(running, np.shape(old), tuple(range(running.ndim))) for old in carry]
    return [jax.lax.select(*choice) for choice in zip(masks, results, carry, strict=True)]


def _keyed_variables(jaxpr: Jaxpr, inputs: KeyFlags) -> set[Any]:
    keyed = {variable for variable, flag in zip(jaxpr.invars, inputs, strict=True) if flag}
    for equation in jaxpr.eqns:
        flags = _flags(equation.invars, keyed)
        if any(flags):
            results = _keyed_results(equation, flags)
            keyed.update(variable for variable, flag in zip(equation.outvars, results, strict=True) if flag)
    return keyed


def _keyed_results(equation: JaxprEqn, flags: KeyFlags) -> KeyFlags:
    name, options = equation.primitive.name, equation.params
    if equation.primitive is draw_p:
        return flags[1:]
    if name in CALLS:
        return keyed_outputs(options[CALLS[name]], flags)
    if name == "cond" and not flags[0]:
        branches = [keyed_outputs(branch, flags[1:]) for branch in options["branches"]]
        return [any(column) for column in zip(*branches, strict=True)]
    if name == "scan":
        return keyed_outputs(options["jaxpr"], _settled(equation, flags))
    if name == "while":
        flags, tested = _settled(equation, flags), options["cond_nconsts"]
        carry = flags[tested + options["body_nconsts"] :]
        if not keyed_outputs(options["cond_jaxpr"], [*flags[:tested], *carry])[0]:
            return carry
    return [True] * len(equation.outvars)


def _settled(loop: JaxprEqn, flags: KeyFlags) -> list[bool]:
    """The flags of a loop's operands, where a carried one is set if it is so in any round."""
    options, settled = loop.params, list(flags)
    if loop.primitive.name == "scan":
        body, unused, first, count = options["jaxpr"], 0, options["num_consts"], options["num_carry"]
    else:
        body, unused = options["body_jaxpr"], options["cond_nconsts"]
        first, count = unused + options["body_nconsts"], len(loop.outvars)
    while True:
        after = keyed_outputs(body, settled[unused:])[:count]
        fresh = [first + i for i, flag in enumerate(after) if flag and not settled[first + i]]
        if not fresh:
            return settled
        for i in fresh:
            settled[i] = True


def _flags(atoms: Sequence[Any], keyed: set[Any]) -> list[bool]:
    return [not isinstance(atom, Literal) and atom in keyed for atom in atoms]


def _closed(program: Jaxpr | ClosedJaxpr) -> ClosedJaxpr:
    return program if isinstance(program, ClosedJaxpr) else ClosedJaxpr(program, ())
