"""The margins of JAX's operations: one more output of a traced program, or taken from eager code as it runs.

A traced `while` gives those of its first rounds and of its last.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive, jaxpr_as_fun

from symgrad.testing._replay.in_jax.program import CALLS, next_carry
from symgrad.testing._replay.margins import WATCHED, margins_of
from symgrad.testing._replay.tape import Tape

_ROUNDS = 32


def with_margins(program: ClosedJaxpr) -> ClosedJaxpr:
    return jax.make_jaxpr(partial(_watched, program))(*program.in_avals)


@contextmanager
def watching_eager_code(tape: Tape) -> Iterator[None]:
    bind, thread = Primitive.bind, threading.get_ident()

    def watched_bind(primitive: Primitive, *operands: Any, **options: Any) -> Any:
        is_traced = any(isinstance(operand, jax.core.Tracer) for operand in operands)
        if tape.is_watching and not is_traced and threading.get_ident() == thread:
            tape.margins += _margins(primitive.name, operands, options, np)
        return bind(primitive, *operands, **options)

    with patch.object(Primitive, "bind", watched_bind):
        yield


def _margins(name: str, operands: Sequence[Any], options: dict[str, Any], xp: Any) -> list[Any]:
    if name == "convert_element_type" and jnp.issubdtype(options["new_dtype"], jnp.integer):
        name = "to_integer"
    if name not in WATCHED or not jnp.issubdtype(jax.typeof(operands[0]).dtype, jnp.floating):
        return []
    return margins_of(name, list(map(xp.asarray, operands)), options.get("axes", options.get("dimension", -1)), xp)


def _watched(program: Jaxpr | ClosedJaxpr, *inputs: Any) -> list[Any]:
    jaxpr, constants = (program.jaxpr, program.consts) if isinstance(program, ClosedJaxpr) else (program, [])
    values, margins = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True)), [jnp.zeros(0)]

    def read(atoms: Any) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, options, operands = equation.primitive, equation.params, read(equation.invars)
        name = primitive.name
        if name in CALLS and options.get("name") != "smooth_gamma_slope":
            *results, inner = _watched(options[CALLS[name]], *operands)
            margins.append(inner)
        elif name in _CONTROL_FLOW:
            *results, inner = _CONTROL_FLOW[name](options, operands)
            margins.append(inner.ravel())
        else:
            with equation.ctx.manager:
                results = primitive.bind(*operands, **primitive.get_bind_params(options))
            results = results if primitive.multiple_results else [results]
            margins += _margins(name, operands, options, jnp)
        values.update(zip(equation.outvars, results, strict=True))
    return [*read(jaxpr.outvars), jnp.concatenate(margins, dtype=float)]


def _cond(options: dict[str, Any], operands: list[Any]) -> list[Any]:
    """Each branch has its own places among the margins, which are NaN if another branch is taken."""
    branches = [with_margins(branch) for branch in options["branches"]]
    counts = [branch.out_avals[-1].size for branch in branches]

    def taken(i: int, *inputs: Any) -> list[Any]:
        *results, margins = jaxpr_as_fun(branches[i])(*inputs)
        return [*results, jnp.pad(margins, (sum(counts[:i]), sum(counts[i + 1 :])), constant_values=np.nan)]

    return jax.lax.switch(operands[0], [partial(taken, i) for i in range(len(branches))], *operands[1:])


def _scan(options: dict[str, Any], operands: list[Any]) -> list[Any]:
    fixed, carried = options["num_consts"], options["num_carry"]

    def body(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _watched(options["jaxpr"], *operands[:fixed], *carry, *row)
        return results[:carried], results[carried:]

    start, rows = operands[fixed : fixed + carried], operands[fixed + carried :]
    carry, stacked = jax.lax.scan(body, start, rows, length=options["length"], reverse=options["reverse"])
    return [*carry, *stacked]


def _while(options: dict[str, Any], operands: list[Any]) -> list[Any]:
    """Each round has a row for the margins of its body and of the test after it. Row 0 has the first test's."""
    tested, fixed = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
    test, step = with_margins(options["cond_jaxpr"]), with_margins(options["body_jaxpr"])

    def body(state: list[Any]) -> list[Any]:
        running, count, rows, *carry = state
        *results, own = jaxpr_as_fun(step)(*operands[tested:fixed], *carry)
        carry = next_carry(running, results, carry)
        running, after = jaxpr_as_fun(test)(*operands[:tested], *carry)
        return [running, count + 1, rows.at[jnp.minimum(count, _ROUNDS)].set(jnp.append(after, own)), *carry]

    running, first = jaxpr_as_fun(test)(*operands[:tested], *operands[fixed:])
    rows = jnp.full((_ROUNDS + 1, first.size + step.out_avals[-1].size), np.nan).at[0, : first.size].set(first)
    start: list[Any] = [running, 1, rows, *operands[fixed:]]
    _, _, rows, *carry = jax.lax.while_loop(lambda state: state[0].any(), body, start)
    return [*carry, rows]


_CONTROL_FLOW = {"cond": _cond, "scan": _scan, "while": _while}
