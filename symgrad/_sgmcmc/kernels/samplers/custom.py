"""The text of a user's own sampler step, to an Update."""

import ast
import re

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.symbols import BATCH, COUNT, ETA, MODE, NOISE, ROWS, THETA
from symgrad._symbolic import functions
from symgrad._symbolic.parser import CONSTANTS, Reader, symbol

_ALIASES = {"θ": "theta", "η": "eta"}
_GIVEN = {"eta": ETA, "z": NOISE}
# These have their meaning only where the update does not assign them.
_OFFERED = {"t": COUNT, "n": ROWS, "b": BATCH, "mode": MODE, "m": MODE}
_MOST_NODES = 5000
_MOST_VARIABLES = 12
_MOST_NORMALS = 10


def read_update(text: object, free_symbols: bool = False) -> Update:
    """Reads assignments such as "v = 0.9*v - eta*grad(theta) + sqrt(0.2*eta)*z; theta = theta + v".

    A name that is neither assigned nor given is refused, unless `free_symbols` allows it as a parameter.
    """
    if not isinstance(text, str):
        raise InputError(f"The update must be text, such as 'theta = theta - eta*grad(theta)'; got {text!r}.")
    reader = Reader(re.sub(r"[ \t]*#.*", "", text), {"grad": grad})
    module = reader.tree("exec")
    for node in ast.walk(module):
        if isinstance(node, ast.Name):
            node.id = _ALIASES.get(node.id, node.id)
    statements = [_assignment(statement, reader) for statement in ast.iter_child_nodes(module)]
    shadowed = {target.id for target, _ in statements} & set(CONSTANTS)
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and node.id in shadowed:
            node.id += "′"  # a variable called e is state, not Euler's number
    pairs = [(reader.expression(target), reader.expression(value)) for target, value in statements]
    state = {variable for variable, _ in pairs}
    if THETA not in state:
        raise reader.error("it never assigns theta. End it with, for example, theta = theta + v")
    if len(state) > _MOST_VARIABLES:
        raise reader.error(f"it assigns {len(state)} names, past the limit of {_MOST_VARIABLES}")
    given = {symbol(name): meaning for name, meaning in (_GIVEN | _OFFERED).items() if symbol(name) not in state}
    if any(value.has(sp.oo, -sp.oo) for _, value in pairs):
        raise reader.error("it holds an infinite number")
    _check_size(pairs, reader)
    update = Update(
        "custom", "the given update", tuple((name, functions.substitute(value, given)) for name, value in pairs)
    )
    if update.parameters and not free_symbols:
        raise reader.error(
            f"{update.parameters[0].name!r} is never assigned. Use numbers, assigned names, eta, grad(...), the "
            "normals z, z1, z2..., the step count t, n, b and mode"
        )
    if len(update.normals) > _MOST_NORMALS:
        raise reader.error(f"it draws {len(update.normals)} normals, past the limit of {_MOST_NORMALS}")
    if any(value.has(sp.nan, sp.zoo, sp.I) for value in update.composed().values()):
        raise reader.error("part of it is not a real number, like 1/0 or sqrt(-eta)")
    return update


def _assignment(statement: ast.AST, reader: Reader) -> tuple[ast.Name, ast.expr]:
    match statement:
        case ast.Assign(targets=[ast.Name() as target], value=value):
            pass
        case ast.AugAssign(target=ast.Name() as target, op=op, value=change):
            value = ast.BinOp(target, op, change)
        case _:
            raise reader.error("each part must assign one name, as in theta = theta - eta*grad(theta)")
    if target.id in (*_GIVEN, "grad"):
        raise reader.error(f"{target.id} is given at each step and cannot be assigned. Choose another name")
    return target, value


def _check_size(pairs: list[tuple[sp.Symbol, sp.Expr]], reader: Reader) -> None:
    """Assignments that feed each other can double the size of the step at every line, or its largest number."""
    sizes: dict[sp.Basic, float] = {}

    def size(node: sp.Basic) -> float:
        if node.is_Pow and node.exp.is_Rational:
            return size(node.base) * max(1.0, abs(float(node.exp))) + 1
        return sizes.get(node) or 1 + sum(map(size, node.args))

    for variable, value in pairs:
        sizes[variable] = size(value)
        if sizes[variable] > _MOST_NODES:
            raise reader.error(f"written out as one step, it is past the limit of {_MOST_NODES:,} operations")
