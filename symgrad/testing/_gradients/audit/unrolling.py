"""Writes a program out as a sequence of scalar variables, with every copy and every component a variable of its own."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import sympy as sp

from symgrad._base.errors import InputError
from symgrad._probability.families.categorical import OneHot
from symgrad._symbolic.functions import substitute
from symgrad._symbolic.nodes import GROUP, Copies, Draws, Joint, Law, Mean, Plate, PointMass, ancestral
from symgrad.testing._gradients.audit.features import Features, features_of
from symgrad.testing._gradients.audit.variables import (
    ContinuousVariable,
    CountVariable,
    DefinedValue,
    FiniteVariable,
    Resolution,
    Variable,
)
from symgrad.testing._integration.sources import Points

MOST_CONTINUOUS = 3
_MOST_ENTRIES = 200
SAMPLE_INSTEAD = "Pass sampled draws to assert_unbiased instead, or audit a smaller case."


@dataclass(frozen=True)
class UnrolledProgram:
    """A program of scalars.

    Attributes:
        layout: For each random variable's name, its scalars in an array with an axis for each plate.
        features: For each continuous variable that has any, its kinks and narrow peaks.
    """

    variables: list[Variable]
    layout: dict[str, np.ndarray]
    features: dict[sp.Symbol, Features]

    @property
    def dimension(self) -> int:
        return sum(isinstance(variable, ContinuousVariable) for variable in self.variables)

    @property
    def is_finite(self) -> bool:
        return all(isinstance(variable, DefinedValue | FiniteVariable) for variable in self.variables)

    @property
    def discrete_variables(self) -> list[DefinedValue | FiniteVariable | CountVariable]:
        return [variable for variable in self.variables if not isinstance(variable, ContinuousVariable)]

    def draws(self, points: Points) -> dict[str, np.ndarray]:
        """The points as the user's code gets them."""
        return {
            name: np.stack([points.values[x] for x in scalars.flat], axis=1).reshape(len(points), *scalars.shape)
            for name, scalars in self.layout.items()
        }


def unrolled(program: Draws, cost: sp.Expr, point: dict[sp.Symbol, sp.Expr], resolution: Resolution) -> UnrolledProgram:
    """The program at a point. Definitions that no law reads are left out, since the user's code works out its own."""
    random = [x for bound, law in program.items() if not isinstance(_plates(law)[1], PointMass) for x in _names(bound)]
    writer = _Unroller(point, resolution)
    for bound, law in ancestral(program, random).items():
        writer.add(bound, law)
    found = UnrolledProgram(writer.variables, {x.name: writer.scalars[x] for x in random}, writer.features(cost))
    if found.dimension > MOST_CONTINUOUS:
        raise InputError(
            f"There are {found.dimension} continuous draws, counting each sample, and an audit integrates over at most "
            f"{MOST_CONTINUOUS}. {SAMPLE_INSTEAD}"
        )
    return found


def _names(bound: sp.Basic) -> list[sp.Symbol]:
    return list(bound) if isinstance(bound, sp.Tuple) else [bound]


def _plates(law: Law) -> tuple[dict[Plate, sp.Expr], Law]:
    """The size of each plate that the law is copied over, the outermost first, and the law of one copy."""
    sizes = {}
    while isinstance(law, Copies):
        sizes[law.plate], law = law.size, law.law
    return sizes, law


class _Unroller:
    def __init__(self, point: dict[sp.Symbol, sp.Expr], resolution: Resolution) -> None:
        self._point, self._resolution = point, resolution
        self._sizes: dict[Plate, int] = {}
        self._axes: dict[sp.Symbol, list[Plate]] = {}
        self._defined: dict[sp.Basic, sp.Expr] = {}
        self._densities: list[sp.Expr] = []
        self.scalars: dict[sp.Symbol, np.ndarray] = {}
        self.variables: list[Variable] = []

    def add(self, bound: sp.Basic, law: Law) -> None:
        sizes, single = _plates(law)
        self._sizes |= {plate: int(substitute(size, self._point)) for plate, size in sizes.items()}
        shape = [self._sizes[plate] for plate in sizes]
        if len(self.variables) + math.prod(shape) > _MOST_ENTRIES:
            raise InputError(f"Written out, there are over {_MOST_ENTRIES} draws, too many to audit. {SAMPLE_INSTEAD}")
        for x in _names(bound):
            copies = np.array([sp.Dummy(x.name, real=True) for _ in range(math.prod(shape))], dtype=object)
            self._axes[x], self.scalars[x] = list(sizes), copies.reshape(shape)
        for indices in product(*map(range, shape)):
            place = dict(zip(sizes, indices, strict=True))
            self._append(self._local(bound, place), substitute(self._local(single, place), self._point))

    def features(self, cost: sp.Expr) -> dict[sp.Symbol, Features]:
        """Each feature of the cost and the densities goes to the last variable that it reads."""
        if not any(isinstance(variable, ContinuousVariable) for variable in self.variables):
            return {}
        costs = (substitute(self._local(cost, {GROUP: k}), self._point) for k in range(self._sizes.get(GROUP, 1)))
        found = features_of(sp.Tuple(*costs, *self._densities).xreplace(self._defined))
        features, known = {}, set()
        for variable in self.variables:
            known.add(x := variable.symbol)
            own = {u: kind for u, kind in found.items() if x in u.free_symbols and u.free_symbols <= known}
            if own and isinstance(variable, ContinuousVariable):
                features[x] = Features(variable, own)
        return features

    def _local(self, node: sp.Basic, place: dict[Plate, int]) -> sp.Basic:
        """The expression as one copy reads it."""
        if node in self.scalars:
            return self.scalars[node][tuple(place[plate] for plate in self._axes[node])]
        if isinstance(node, Mean):
            size = self._sizes[node.plate]
            return node.of_terms([self._local(node.args[0], place | {node.plate: k}) for k in range(size)])
        if node.free_symbols.isdisjoint(self.scalars):
            return node
        return node.func(*(self._local(arg, place) for arg in node.args))

    def _append(self, bound: sp.Basic, law: Law) -> None:
        if isinstance(law, OneHot):
            self._append(index := sp.Dummy(real=True), law.index_law)
            self.variables += map(DefinedValue, bound, law.index_law.one_hot(index))
        elif isinstance(law, Joint):
            for part in law.factorised(bound, lambda stem: sp.Dummy(stem, real=True)).items():
                self._append(*part)
        elif isinstance(law, PointMass):
            self.variables.append(DefinedValue(bound, law.value))
            self._defined[bound] = law.value.xreplace(self._defined)
        elif not law.discrete:
            self.variables.append(ContinuousVariable(bound, law, self._resolution))
            self._densities.append(law.log_density(bound))
        elif (masses := law.masses()) is not None:
            self.variables.append(FiniteVariable(bound, masses))
            self._densities += masses
        else:
            self.variables.append(CountVariable(bound, law))
