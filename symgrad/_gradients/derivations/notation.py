"""Writes an estimator's moments in those of the cost f and the scores s, so that each is integrated once, by name.

A draw such as (f − b)·s is a polynomial in a few named random quantities. So E[g²] is a polynomial in their mixed
moments E[f²s²], E[f·s²] and E[s²], and over a group of draws it is one too, by a sum over set partitions.
"""

from dataclasses import dataclass, field, replace

import sympy as sp

from symgrad._gradients.objective import FreshSymbols
from symgrad._gradients.question import Question
from symgrad._integrate.closed_form.rational import NoRule
from symgrad._probability.elimination import steps
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic.nodes import GROUP, Copies, Expectation, Largest, Law, Mean, Rank, distinct, expectations, group
from symgrad._symbolic.steps import Calculation, Display, Lemma, Prose
from symgrad._symbolic.sums_of_products import gathered

E = sp.Function("E")
_MATCHED = 400  # the most nodes of a draw that is searched for the cost and the scores
_MOMENTS = 24  # with more, the draw's own integral is the shorter derivation

_a, _b, _i, _j, _p, _r, _N, _theta = sp.symbols("a b a_i b_j p r N theta", real=True)
ZERO_MEAN = Lemma(
    "a score has mean zero",
    lambda: [
        Prose(
            "The mean of a score is the integral, or the sum, of {}. Where the support does not move with {}, that is "
            "the derivative of the total mass 1, which is 0.",
            sp.Eq(_p * sp.Derivative(sp.log(_p), _theta), sp.Derivative(_p, _theta), evaluate=False),
            _theta,
        ),
    ],
)
PARTITIONS = Lemma(
    "means over a group",
    lambda: [
        Prose(
            "A product of two means over {} draws is the average of {} products {}. In {} of them both factors come "
            "from one draw, and in the other {} they are independent. So",
            *(_N, _N**2, _i * _j, _N, _N * (_N - 1)),
        ),
        Display(E(Mean(_a) * Mean(_b)), E(_a * _b) / _N + (_N - 1) / _N * E(_a) * E(_b)),
        Prose(
            "With more factors, sort the products by which factors share a draw. A partition of the factors into {} "
            "blocks comes up {}⋯({}) times, and its blocks are independent.",
            *(_r, _N * (_N - 1), _N - _r + 1),
        ),
    ],
)


@dataclass(frozen=True, kw_only=True)
class EstimatorDraw(Display):
    """The display of one draw of an estimator for `theta`, with what a derivation needs to shorten it.

    Attributes:
        compact: The draw in the symbols of `notation`, if the estimator has such a form.
        centred: Those of the symbols whose mean is 0.
        in_loss: The draw in the names of a user's loss, if it has such a form.
    """

    theta: sp.Symbol
    compact: sp.Expr | None = None
    notation: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    centred: tuple[sp.Symbol, ...] = ()
    in_loss: Display | None = None


class NamedMoments:
    """A question's plan, with each moment of its estimator written in the moments of named quantities.

    It raises NoRule where the estimator is no short polynomial in them.

    Attributes:
        values: What each name stands for.
        shift: The name of the cost without its constant term, where that cancels.
        draws: Each entry of the estimator, in the names.
        moments: The names of the mixed moments.
        plan: The new plan, in which each of those is a definition.
        reductions: For a moment of the estimator, the calculations that lead to its tree in the plan.
    """

    def __init__(self, question: Question, plan: Plan) -> None:
        self._objective = objective = question.objective
        shown = [block for block in question.explanation if isinstance(block, EstimatorDraw)]
        if any(block.formula.has(Largest, Rank) for block in shown):
            raise NoRule
        self._fresh = FreshSymbols(
            {*objective.names, *question.symbols, *plan.constants, objective.cost_name}.union(
                *(block.name.free_symbols | set(block.notation) for block in shown)
            )
        )
        self.values: dict[sp.Symbol, sp.Expr] = {}
        self._centred: set[sp.Symbol] = set()
        self.draws = {block.name: self._compact(block) for block in shown}
        self._written = {block.name: block.formula for block in shown}
        self.lemmas: list[Lemma] = []
        self.reductions: dict[sp.Expr, list[Calculation]] = {}
        self.shift = self._without_constant(plan)
        self._moments: dict[sp.Expr, Definition] = {}
        reduced = [self._reduced(definition) for definition in plan.definitions]
        if not self.reductions or len(self._moments) > _MOMENTS:
            raise NoRule
        known = {moment.tree: moment.name for moment in self._moments.values()}
        rest = (replace(d, tree=d.tree.xreplace(known)) if d.name in plan.constants else d for d in reduced)
        moments = sorted(self._moments.values(), key=lambda d: (sp.total_degree(d.name.args[0]), str(d.name)))
        self.moments = [moment.name for moment in moments]
        self.plan = replace(plan, definitions=(*moments, *rest))

    def _compact(self, block: EstimatorDraw) -> sp.Expr:
        if block.compact is not None:
            self.values |= block.notation
            self._centred |= set(block.centred)
            return block.compact
        if len(distinct(block.formula)) > _MATCHED:
            raise NoRule
        weights, scores = self._candidates(block.theta)
        known = weights | scores
        products = {a * b: known[a] * known[b] for a in weights for b in scores}
        compact = self._matched(block.formula, known | products)
        # The names shorten only a weighted sum of scores. A pathwise draw can be forced into them too, but for no gain.
        rest = compact.xreplace(dict.fromkeys(scores, sp.S.Zero))
        if not compact.has(*scores) or rest.has(*self._objective.measures, *self._objective.written):
            raise NoRule
        if compact.has(self._objective.cost_name) and compact.has(*self._objective.measures):
            raise NoRule  # the cost is both named and written out, as at a mirror image, so nothing would cancel
        self.values |= {x: x for x in self._objective.measures if compact.has(x)}
        self.values |= {name: value for name, value in known.items() if compact.has(name)}
        if not (self._objective.moves_support(block.theta) or self._objective.missed_jumps(block.theta)):
            self._centred |= set(scores)
        return compact

    def _candidates(self, theta: sp.Symbol) -> tuple[dict[sp.Expr, sp.Expr], dict[sp.Expr, sp.Expr]]:
        """What a user's loss may be made of: the cost and the definitions; the joint score and each variable's."""
        objective, tangents = self._objective, self._objective.at_fixed_draws(theta)
        weights = {objective.cost_name: objective.cost, **objective.written}
        scores = {self._fresh("s"): objective.score(theta)}
        for x in (x for x in tangents.reached if x.is_Symbol and len(tangents.reached) > 1):
            scores[self._fresh(f"s_{x}")] = objective.score_of(x, tangents)
        if len(weights) * len(scores) > _MOMENTS:
            raise NoRule
        return weights, scores

    def _matched(self, node: sp.Expr, candidates: dict[sp.Expr, sp.Expr]) -> sp.Expr:
        """The node in the candidates' names. A part matches one if the two differ by a constant term or factor."""
        random = self._objective.program.names
        if not node.free_symbols & random:
            return node
        if isinstance(node, Mean) and node.plate == GROUP:
            return Mean(self._matched(node.args[0], candidates))
        if not _has_group_mean(node):
            field = self._objective.field((), node.free_symbols)
            for name, value in candidates.items():
                given, named = field.of(node), field.of(value)
                if named and value.free_symbols & random == node.free_symbols & random:
                    gap = field.expr(field.normal(given - named))
                    if not gap.free_symbols & random and (gap == 0 or not node.is_Symbol):
                        return name + gap
                    if not (ratio := field.expr(field.normal(given / named))).free_symbols & random:
                        return name * ratio
        if node in self._objective.measures:  # a variable is its own name
            return node
        if not (node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0)):
            raise NoRule
        plain = [arg for arg in node.args if not _has_group_mean(arg)]
        args = node.args
        if 1 < len(plain) < len(args):  # f − mean(f) has the terms of f laid out beside the mean
            args = [node.func(*plain), *(arg for arg in args if arg not in plain)]
        return node.func(*(self._matched(arg, candidates) for arg in args))

    def _without_constant(self, plan: Plan) -> sp.Symbol | None:
        """If a constant added to the cost cancels in the draw, renames the cost to what varies in it."""
        f = self._objective.cost_name
        if f not in self.values or plan.constants or not any(draw.has(Mean) for draw in self.draws.values()):
            return None
        constant, varying = self.values[f].as_independent(*self._objective.program.names, as_Add=True)
        moved = (_linear(draw.xreplace({f: f + sp.Dummy()}) - draw, set(self.values)) for draw in self.draws.values())
        if constant == 0 or any(gap != 0 for gap in moved):
            return None
        h = self._fresh("h")
        self.values[h] = varying
        return h

    def _reduced(self, definition: Definition) -> Definition:
        name, tree = definition.name, definition.tree
        if name.func != E or not name.free_symbols <= set(self.draws) or not isinstance(tree, Expectation):
            return definition
        if tree.integrand != name.args[0].xreplace(self._written):  # it is a moment of an average of runs
            raise NoRule
        product = name.args[0].xreplace(self.draws)
        product = product.xreplace({self._objective.cost_name: self.shift}) if self.shift else product
        sizes = [law.size for law in tree.draws.values() if isinstance(law, Copies) and law.plate == GROUP]
        terms = self._terms(_linear(product, set(self.values)))
        calculation = Calculation.start(name, Prose(""), E(product))
        calculation = calculation.apply(Prose("expand"), lambda _: _sum({_mean_of(key): c for key, c in terms.items()}))
        if product.has(Mean):  # its first line would only repeat the long draw
            calculation = replace(calculation, steps=calculation.steps[-1:])
        sides = [self._over_group(key, sizes[0]) for key in terms if _mean_of(key).has(Mean)]
        calculation = self._with_zero_means(calculation)
        self.reductions[name] = [*sides, calculation]
        values = {side.name: side.result for side in sides}
        if not sides and calculation.result.func == E:  # a single moment needs no equation of its own
            return replace(
                definition, tree=self._objective.expectation(calculation.result.args[0].xreplace(self.values))
            )
        for moment in sorted(calculation.result.xreplace(values).atoms(E), key=str):
            written = self._objective.expectation(moment.args[0].xreplace(self.values))
            self._moments[moment] = Definition(moment, written, Prose(""), definition.subject)
        return replace(definition, tree=calculation.result.xreplace(values))

    def _terms(self, polynomial: sp.Expr) -> dict[sp.Expr, sp.Expr]:
        """The factored coefficient of each product of names and their means."""
        pairs = (term.as_independent(*self.values, as_Add=False)[::-1] for term in sp.Add.make_args(polynomial))
        terms = {key: sp.factor(c) for key, c in gathered(pairs).items()}
        for base, power in (factor.as_base_exp() for key in terms for factor in sp.Mul.make_args(key) if key != 1):
            inner = base.args[0] if isinstance(base, Mean) else base
            if not (power.is_Integer and power > 0 and inner.is_polynomial(*self.values)):
                raise NoRule
        return terms

    def _over_group(self, product: sp.Expr, size: sp.Expr) -> Calculation:
        """The mean of a product of means, by the same elimination as gives the digits, on variables of no set law."""
        line = Expectation.over(product, group(dict.fromkeys(self.values, Law()), size))
        line = steps(line)[-1][1]
        line = line.xreplace({node: E(node.integrand) for node in expectations(line)})
        self.lemmas.append(PARTITIONS)
        return self._with_zero_means(Calculation.start(E(product), Prose("{}", PARTITIONS.title), line))

    def _with_zero_means(self, calculation: Calculation) -> Calculation:
        zeros = {E(name): sp.S.Zero for name in sorted(self._centred, key=str) if calculation.result.has(E(name))}
        self.lemmas += [ZERO_MEAN] * bool(zeros)
        reason = Prose.listing([sp.Eq(mean, 0, evaluate=False) for mean in zeros] or [""])
        return calculation.apply(reason, lambda line: line.xreplace(zeros))


def _mean_of(product: sp.Expr) -> sp.Expr:
    """A lone mean over the group has the expectation of one draw."""
    return E(product.args[0] if isinstance(product, Mean) else product)


def _has_group_mean(node: sp.Expr) -> bool:
    return any(mean.plate == GROUP for mean in node.atoms(Mean))


def _sum(terms: dict[sp.Expr, sp.Expr]) -> sp.Expr:
    """Σ coefficient·key, with a factor in front that all coefficients share. The mean of 1 is 1."""
    return sp.factor_terms(sp.Add(*(c * (1 if key == E(1) else key) for key, c in terms.items())), clear=True)


def _linear(expr: sp.Expr, names: set[sp.Symbol]) -> sp.Expr:
    """Multiplied out, with each mean of a sum as a sum of means. A constant, or a mean, comes out of a mean."""

    def spread(argument: sp.Expr) -> sp.Expr:
        total = []
        for term in sp.Add.make_args(sp.expand(argument, power_exp=False, log=False)):
            own = [f for f in sp.Mul.make_args(term) if f.free_symbols & names and not f.has(Mean)]
            if any(f.has(Mean) and not isinstance(f.as_base_exp()[0], Mean) for f in sp.Mul.make_args(term)):
                raise NoRule
            total.append(term / sp.Mul(*own) * Mean(sp.Mul(*own)))
        return sp.Add(*total)

    return sp.expand(expr.replace(Mean, spread), power_exp=False, log=False)
