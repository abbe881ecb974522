"""An update as a Python function of float64 numbers or arrays.

It is printed as source, since a step that interprets its expression would take several times as long.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad._balls import compiled
from symgrad._base.errors import InputError
from symgrad._sgmcmc.kernels.update import grad
from symgrad._symbolic import functions


def in_floats(
    inputs: Sequence[sp.Symbol | tuple[sp.Symbol, ...]],
    outputs: Sequence[sp.Expr],
    gradient: Callable[[sp.Expr], sp.Expr],
    calls: Mapping[str, Callable[..., Any]],
) -> Callable[..., Any]:
    """Compiles expressions, with each constant rounded once. `gradient` rewrites grad(e), and may use the `calls`.

    An input may be a tuple, which the function unpacks. It returns a tuple, or its one output as it is.
    """
    names = dict(calls)

    def is_fixed(node: sp.Expr) -> bool:
        return not node.free_symbols and not node.has(grad)  # grad(0) changes with the batch

    def lowered(node: sp.Expr) -> sp.Expr:
        if is_fixed(node):
            if not math.isfinite(number := float(compiled.value_of(node, 20))):
                raise InputError("A constant of the update is too large for float64. Rescale the problem.")
            return sp.Float(number, 18)
        if node.is_Pow and node.exp.is_Integer:
            return lowered(node.base) ** node.exp
        if node.is_Add or node.is_Mul:
            fixed = [arg for arg in node.args if is_fixed(arg)]
            args = [lowered(arg) for arg in node.args if arg not in fixed]
            return node.func(*([lowered(node.func(*fixed))] if fixed else []), *args)
        if isinstance(node, grad):
            return gradient(lowered(node.args[0]))
        if not node.args:
            return node
        name = f"call_{type(node).__name__}"
        if (floats := np.float_power if node.is_Pow else functions.entry_of(node).floats) is None:
            raise InputError(f"The update calls {type(node).__name__}, which cannot be run in float64.")
        names[name] = floats
        return sp.Function(name)(*map(lowered, node.args))

    # Terms are added in the order of their names. A Dummy's name holds a global count, which would change the rounding.
    plain = {symbol: sp.Symbol(f"v{place}", **symbol.assumptions0) for place, symbol in enumerate(sp.flatten(inputs))}
    returned = tuple(lowered(output).xreplace(plain) for output in outputs)
    arguments = [tuple(plain[s] for s in each) if isinstance(each, tuple) else plain[each] for each in inputs]
    return sp.lambdify(arguments, returned if returned[1:] else returned[0], [names, "math"], cse=True)
