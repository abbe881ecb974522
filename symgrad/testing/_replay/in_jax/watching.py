"""Gives a traced program one more output: the margins of its operations. Those in `cond` and `while` are left out."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from symgrad.testing._replay.in_jax.program import CALLS
from symgrad.testing._replay.margins import WATCHED, margins_of


def with_margins(program: ClosedJaxpr) -> ClosedJaxpr:
    return jax.make_jaxpr(partial(_watched, program))(*program.in_avals)


def _watched(program: Jaxpr | ClosedJaxpr, *inputs: Any) -> list[Any]:
    jaxpr, constants = (program.jaxpr, program.consts) if isinstance(program, ClosedJaxpr) else (program, [])
    values, margins = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True)), [jnp.zeros(0)]

    def read(atoms: Any) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, options, operands = equation.primitive, equation.params, read(equation.invars)
        name = primitive.name
        if name in CALLS or name == "scan":
            *results, inner = _scan(options, operands) if name == "scan" else _watched(options[CALLS[name]], *operands)
            margins.append(inner.ravel())
        else:
            with equation.ctx.manager:
                results = primitive.bind(*operands, **primitive.get_bind_params(options))
            results = results if primitive.multiple_results else [results]
            if name == "convert_element_type" and jnp.issubdtype(options["new_dtype"], jnp.integer):
                name = "to_integer"
            if name in WATCHED and jnp.issubdtype(jax.typeof(operands[0]).dtype, jnp.floating):
                axis = options.get("axes", options.get("dimension", -1))
                margins += margins_of(name, list(map(jnp.asarray, operands)), axis, jnp)
        values.update(zip(equation.outvars, results, strict=True))
    return [*read(jaxpr.outvars), jnp.concatenate(margins, dtype=float)]


def _scan(options: dict[str, Any], operands: list[Any]) -> list[Any]:
    fixed, carried = options["num_consts"], options["num_carry"]

    def body(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _watched(options["jaxpr"], *operands[:fixed], *carry, *row)
        return results[:carried], results[carried:]

    start, rows = operands[fixed : fixed + carried], operands[fixed + carried :]
    carry, stacked = jax.lax.scan(body, start, rows, length=options["length"], reverse=options["reverse"])
    return [*carry, *stacked]
