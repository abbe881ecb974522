"""The forward pass over discrete states, against plain Python that shares nothing with it."""

import math
import random
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise, product

import mpmath
import pytest

import symgrad as sg
from symgrad._balls.precision import exclusive
from symgrad._base import limits
from symgrad._gradients.evaluation import by_states
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._integrate.forward import TooManyStates, Unsuited, propagation, trellis
from symgrad._probability.elimination import holder, independent
from symgrad._probability.elimination.partial_sums import has_too_many_terms
from symgrad._probability.reachable import ReachableValues

mp = mpmath.mp.clone()
mp.dps = 60


def chain(steps, start, lines):
    """A program whose lines are repeated. @ stands for the step's number, and # for the next."""
    program = dict(start)
    for t in range(steps):
        for line in lines.items():
            key, text = (part.replace("@", str(t)).replace("#", str(t + 1)) for part in line)
            program[key] = text
    return program


def total(term, stop, start=0, sign=" + "):
    return sign.join(term.replace("@", str(t)) for t in range(start, stop))


def by_pass(quantity, at):
    """The pass alone, so that no other method can stand in for it."""
    with exclusive("The pass"):
        return by_states.outcome(quantity.question, quantity.question.point(at), 20, "auto").enclosure.ball


def assert_holds(ball, truth):
    middle, radius = (mp.mpf(part.str(50, radius=False)) for part in (ball.mid(), ball.rad()))
    assert abs(middle - truth) <= radius + mp.mpf(10) ** -35 * (1 + abs(truth))
    assert radius < 1e-20 * (1 + abs(truth))


def assert_equal(value, truth, tolerance=1e-13):
    assert value.proven
    assert abs(value.value - truth) <= tolerance * abs(truth)


WORDS = {
    "where": lambda test, a, b: a if test else b,
    "clip": lambda x, low, high: min(max(x, low), high),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "exp": mp.exp,
    "log": mp.log,
    "sqrt": mp.sqrt,
    "Bernoulli": lambda p: [1 - p, p],
    "Binomial": lambda n, p: [math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)],
    "Categorical": lambda probs: probs,
}
DRAWS = [
    "Bernoulli(sigmoid(t - s@/4))",
    "Bernoulli(exp(-s@*t))",
    "Bernoulli(where(s@ == 1, 0, t))",
    "Binomial(s@ % 3, t)",
    "Categorical(probs=[[t, 0][s@ > 1], 1/2 - t/4, [1/2 - 3*t/4, 1/2 + t/4][s@ > 1]])",
    "Bernoulli(clip(t*s@, 1/4, 1))",
]
MOVES = [
    "clip(s@ + 2*a@ - 1, 0, 3)",
    "where(a@ == 1, 0, s@ + 1)",
    "[2, 0, 1][(s@ + a@) % 3]",
    "abs(s@ - a@)",
    "s@ + a@",
]
REWARDS = ["s@*a@ - t", "where(s# > 1, log(s# + t), -a@)", "sqrt(s# + 2)*t**2", "[1, -2][s@ == s#]", "1/(1 + s@ + a@)"]
COSTS = ["R", "(R - s4)**2", "where(s4 > 1, R, s2)", "r0*r1*r2*r3", "exp(R/4)", "max(R, 1/7) + s3"]


def paths(program, cost, t):
    """The mass and the cost of every path that has mass, by its draws."""
    lines = [(name, compile(str(text), "", "eval")) for name, text in program.items()]

    def onwards(place, names, mass, drawn):
        if place == len(lines):
            yield drawn, (mass, eval(cost, WORDS, names))  # noqa: S307  (the text is from this file)
            return
        name, value = lines[place][0], eval(lines[place][1], WORDS, names)  # noqa: S307
        if not isinstance(value, list):
            yield from onwards(place + 1, names | {name: value}, mass, drawn)
            return
        for k, own in enumerate(value):
            if own:
                yield from onwards(place + 1, names | {name: k}, mass * own, (*drawn, k))

    return dict(onwards(0, {"t": t}, mp.one, ()))


def hold_against_all_paths(seed):
    rng = random.Random(seed)
    program = {"s0": rng.randrange(1, 3)}
    for t in range(4):
        lines = {"a@": rng.choice(DRAWS), "s#": rng.choice(MOVES), "r@": rng.choice(REWARDS)}
        program |= dict(list(chain(t + 1, {}, lines).items())[-3:])
    cost = rng.choice(COSTS).replace("R", f"({total('r@', 4)})") + " + t"
    t, h = mp.mpf(3) / 8, mp.mpf(10) ** -20
    exact = {name: str(text).replace("/", "*ONE/") for name, text in program.items()}
    WORDS["ONE"] = mp.one
    here, above, below = (paths(exact, cost.replace("/", "*ONE/"), t + shift) for shift in (0, h, -h))
    mean, gradient, square = 0, 0, 0
    for drawn, (mass, f) in here.items():
        slope, direct = ((up - down) / (2 * h) for up, down in zip(above[drawn], below[drawn], strict=True))
        g = (f - 2) * slope / mass + direct
        mean, gradient, square = mean + mass * f, gradient + mass * g, square + mass * g**2
    problem, at = sg.Problem(program, cost), {"t": "3/8"}
    assert_holds(by_pass(problem.expectation(), at), mean)
    assert_holds(by_pass(problem.gradient("t"), at), gradient)
    assert_holds(by_pass(problem.estimator("score", wrt="t", baseline=2).variance(), at), square - gradient**2)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_short_programs_against_all_their_paths(seed):
    hold_against_all_paths(seed)


def law_after(steps, start, moves):
    """The law of a Markov chain's state. `moves` gives the next states with their masses."""
    law = {start: 1}
    for _ in range(steps):
        following = defaultdict(int)
        for state, mass in law.items():
            for reached, own in moves(state):
                following[reached] += mass * own
        law = following
    return law


def test_a_ring_that_is_spelled_by_choices():
    lines = {}
    for own, left in ("ac", "ba", "cb"):
        lines |= {f"r{own}@": "Bernoulli(1/2)", f"{own}#": f"where({own}@ == {left}@, r{own}@, {left}@)"}
    problem = sg.Problem(chain(12, {"a0": 1, "b0": 1, "c0": 1}, lines), "(a12 == c12) + (b12 == a12) + (c12 == b12)")
    assert_equal(problem.expectation().evaluate(), 1 + 2 * 4.0**-12)  # three tokens survive a step with chance 1/4


@pytest.mark.slow
def test_a_walk_never_meets_the_states_at_which_its_law_is_not_valid():
    def mean(p):
        law = law_after(12, 0, lambda s: [(s + 1, mp.exp(-s / p))] + [(s - 1, 1 - mp.exp(-s / p))] * (s > 0))
        return sum(mass * s**2 for s, mass in law.items())

    walk = chain(12, {"s0": 0}, {"b@": "Bernoulli(exp(-s@/p))", "s#": "s@ + 2*b@ - 1"})
    assert_equal(sg.Problem(walk, "s12**2").gradient("p").evaluate({"p": 5}), mp.diff(mean, 5))
    with pytest.raises(sg.Undefined, match="path that has mass"):
        sg.Problem(walk, "1/s12").expectation().evaluate({"p": 5})
    assert sg.Problem(walk, "1/(s12 - 1)").expectation().evaluate({"p": 5}).proven


def test_a_state_that_is_spelled_as_a_polynomial():
    lines = {"b@": "Bernoulli(p)", "a#": "b@*a@*c@ + (1 - b@)*(1 - c@)", "c#": "b@*a@ + (1 - b@)*(1 - a@*c@)"}
    p = Fraction(2, 5)
    law = law_after(14, (1, 0), lambda s: [((s[0] * s[1], s[0]), p), ((1 - s[1], 1 - s[0] * s[1]), 1 - p)])
    truth = sum(mass * a for (a, _), mass in law.items())
    ball = by_pass(sg.Problem(chain(14, {"a0": 1, "c0": 0}, lines), "a14").expectation(), {"p": p})
    assert_holds(ball, mp.mpf(truth.numerator) / truth.denominator)


def test_continuous_noise_in_running_sums():
    lines = {"d@": "Bernoulli(p)", "z@": "Normal(mu*d@, 2)", "u#": "u@ + d@*z@", "w#": "w@ + z@"}
    problem = sg.Problem(chain(10, {"u0": 0, "w0": 0}, lines), "where(d9, u10, w10)**2")

    def mean(p, mu=1.5):  # given the last choice, each sum has independent terms
        first = p * mu
        chosen = 9 * (p * (mu**2 + 4) - first**2) + 4 + (9 * first + mu) ** 2
        return p * chosen + (1 - p) * (9 * (p * mu**2 + 4 - first**2) + 4 + (9 * first) ** 2)

    assert_holds(by_pass(problem.gradient("p"), {"p": "1/4", "mu": 1.5}), mp.diff(mean, mp.mpf(1) / 4))


@pytest.mark.slow
def test_a_hidden_markov_model_given_its_observations():
    hidden = chain(16, {"z0": "Bernoulli(1/2)"}, {"z#": "Bernoulli([p, 0.8][z@])"})
    observed = chain(16, {}, {"y#": "Bernoulli([0.2, 0.9][z#])"})
    seen = [t % 3 % 2 for t in range(1, 17)]

    def posterior(p):
        weights = [mp.mpf(1) / 2] * 2
        for y in seen:
            one = weights[0] * p + weights[1] * 4 / 5
            weights = [(sum(weights) - one) * (8, 2)[y] / 10, one * (1, 9)[y] / 10]
        return weights[1] / sum(weights)

    given = " & ".join(f"y{t + 1} == {y}" for t, y in enumerate(seen))
    gradient = sg.Problem(hidden | observed, "z16", given=given).gradient("p")
    assert_equal(gradient.evaluate({"p": 0.25}), mp.diff(posterior, mp.mpf(1) / 4))


def test_reward_to_go_and_the_best_baseline():
    steps, t = 7, mp.mpf(1) / 2
    lines = {"a@": "Bernoulli(sigmoid(t - s@))", "r@": "s@ - a@/2", "s#": "clip(s@ + 2*a@ - 1, 0, 2)"}
    problem = sg.Problem(chain(steps, {"s0": 1}, lines), total("r@", steps))
    episodes = []
    for actions in product((0, 1), repeat=steps):
        s, mass, rewards, scores = 1, 1, [], []
        for a in actions:
            p = WORDS["sigmoid"](t - s)
            mass, rewards, scores = mass * (p if a else 1 - p), [*rewards, s - a / 2], [*scores, a - p]
            s = min(max(s + 2 * a - 1, 0), 2)
        episodes.append((mass, rewards, scores))

    def mean(g):
        return sum(mass * g(rewards, scores) for mass, rewards, scores in episodes)

    gradient = mean(lambda r, s: sum(r) * sum(s))
    loss = " + ".join(f"log_p(a{k})*stop({total('r@', steps, k)})" for k in range(steps))
    truth = mean(lambda r, s: sum(s[k] * sum(r[k:]) for k in range(steps)) ** 2) - gradient**2
    assert_holds(by_pass(problem.estimator("surrogate", wrt="t", loss=loss).variance(), {"t": 0.5}), truth)
    b = mean(lambda r, s: sum(r) * sum(s) ** 2) / mean(lambda r, s: sum(s) ** 2)
    truth = mean(lambda r, s: ((sum(r) - b) * sum(s)) ** 2) - gradient**2
    assert_holds(by_pass(problem.estimator("score-optimal-baseline", wrt="t").variance(), {"t": 0.5}), truth)


@pytest.mark.parametrize(
    ("lines", "cost"),
    [
        ({"b@": "Bernoulli(1/2)", "s#": "s@ + b@"}, "abs(s3 - 2 + t)"),
        ({"b@": "Bernoulli(t**2)", "s#": "s@ + b@"}, "s3"),
        ({"b@": "Bernoulli(min(1/2 + t, s@/2))", "s#": "s@ + b@"}, "s3"),
        ({"b@": "Poisson(1 + t)", "s#": "s@ + b@"}, "abs(s3 - 1000 + t)"),
    ],
)
def test_it_takes_no_derivative_where_a_kink_or_a_border_moves_under_mass(lines, cost):
    with pytest.raises(Unsuited):
        by_pass(sg.Problem(chain(3, {"s0": 1}, lines), cost).gradient("t"), {"t": 0})


@pytest.mark.parametrize(
    ("copies", "cost"),
    [({"z[3]": "Bernoulli(1/2)"}, "abs(sum(z) - t) + a0"), ({}, "abs(t - 1)")],
    ids=["copies", "plain"],
)
def test_a_corner_outside_the_states_is_not_passed_over(copies, cost):
    problem = sg.Problem(chain(6, {}, {"a@": "Bernoulli(1/2)"}) | copies, cost)
    with pytest.raises(sg.Undefined):
        problem.gradient("t").evaluate({"t": 1})


@pytest.mark.slow
@pytest.mark.parametrize(("cost", "factor", "count"), [("t**s8", 1, 1), ("(2*t)**(s8 + 1)", 2, 0)])
def test_the_slope_of_a_generating_function_at_zero(cost, factor, count):
    law = law_after(8, 0, lambda s: [(s + 1, mp.one / (2 + s)), (s, 1 - mp.one / (2 + s))])
    problem = sg.Problem(chain(8, {"s0": 0}, {"b@": "Bernoulli(1/(2 + s@))", "s#": "s@ + b@"}), cost)
    assert abs(problem.gradient("t").evaluate({"t": 0}, digits=9).value - factor * law[count]) < 1e-9


def test_the_variance_of_a_power_whose_base_is_zero():
    estimator = sg.Problem("Binomial(4, 3/10)", "(2*t)**x").estimator("score", wrt="t")
    chance = 4 * 0.3 * 0.7**3  # one draw is 2 where x is 1, and otherwise 0
    assert_equal(estimator.variance().evaluate({"t": 0}), 4 * chance * (1 - chance))


def test_a_table_at_the_remainder_of_a_count():
    truth = mp.fsum([1, 5, 2][k % 3] * mp.exp(-2) * 2**k / mp.factorial(k) for k in range(80))
    value = sg.Problem("Poisson(2)", "[1, 5, 2][x % 3]").expectation().evaluate()
    assert abs(value.value - truth) < 1e-14
    with pytest.raises(sg.SymgradError):
        sg.Problem("Poisson(2)", "[1, 5, 2][x % 4]").expectation().evaluate()


def test_sums_of_geometrics():
    problem = sg.Problem({f"g{k}": "Geometric(p, start=1)" for k in range(5)}, f"{total('g@', 5)} > 8")
    truth = sum(math.comb(8, k) for k in range(5)) / 2**8  # at most four successes in eight trials
    assert_equal(problem.expectation().evaluate({"p": 0.5}), truth)


def test_a_poisson_that_is_thinned_twice():
    program = {"n": "Poisson(r)", "k": "Binomial(n, 1/2)", "a": "Poisson(2)", "j": "Binomial(k + a, 1/2)"}
    gradient = sg.Problem(program | {"y": "Binomial(j, 1/5)"}, "y == 1").gradient("r")
    assert_equal(gradient.evaluate({"r": 5}), (1 - 0.45) * math.exp(-0.45) / 20)  # y is Poisson((r/2 + 2)/10)


def test_a_population_that_starts_empty():
    lines = {"k@": "Binomial(n@, 3/10)", "j@": "Poisson(r*n@/10)", "a@": "Poisson(r)", "n#": "k@ + j@ + a@"}
    gradient = sg.Problem(chain(2, {"n0": 0}, lines), "n2").gradient("r")
    assert_equal(gradient.evaluate({"r": 2}), 1.7)  # the mean is r·(3/10 + r/10) + r


def test_the_entropy_of_a_policy_whose_first_state_masks_an_action():
    lines = {"a@": "Categorical(logits=[where(s@ == 0, -inf, t), 0, 0])", "s#": "s@ + a@ - 1"}
    entropy = sg.Problem(chain(2, {"s0": 0}, lines), "-log_p").expectation()
    assert_equal(entropy.evaluate({"t": 0}), mp.log(2) + (mp.log(2) + mp.log(3)) / 2)


def test_an_absorbing_state_whose_chance_only_seems_to_move():
    def fixation(s):
        law = law_after(3, 1, lambda x: enumerate(WORDS["Binomial"](3, x * (1 + s) / (3 + s * x) if x < 3 else 1)))
        return law[3]

    problem = sg.Problem(chain(3, {"x0": 1}, {"x#": "Binomial(3, x@*(1 + s)/(3 + s*x@))"}), "x3 == 3")
    assert_holds(by_pass(problem.gradient("s"), {"s": 0.5}), mp.diff(fixation, mp.one / 2))


def test_a_saturated_sigmoid_keeps_the_digits_of_its_rare_outcome():
    program = chain(6, {"s0": 0}, {"b@": "Bernoulli(sigmoid(30*s@))", "s#": "s@ + b@"})
    truth = mp.fprod(WORDS["sigmoid"](logit) for logit in (0, 30, 60, 90, 120, -150))
    assert_equal(sg.Problem(program, "(s5 == 5)*(1 - b5)").expectation().evaluate(), truth)


def test_a_branching_process_whose_rate_can_be_zero():
    def extinction(m):
        chance = 0
        for _ in range(4):
            chance = mp.exp(m * (chance - 1))
        return chance

    problem = sg.Problem(chain(4, {"n0": 1}, {"n#": "Poisson(m*n@)"}), "n4 == 0")
    assert_holds(by_pass(problem.gradient("m"), {"m": 0.5}), mp.diff(extinction, mp.mpf(1) / 2))


def test_the_cut_allows_for_the_growth_of_the_cost():
    program = dict.fromkeys("abc", "Poisson(1/2)")
    truth = mp.nsum(lambda n: n**40 * mp.exp(-1.5) * mp.mpf(1.5) ** n / mp.factorial(n), [1, 200])
    assert_holds(by_pass(sg.Problem(program, "abs(a + b + c)**40").expectation(), {}), truth)
    for cost in ("exp((a + b + c)**2)", "gamma(a + b + c + 1)"):  # these diverge
        with pytest.raises(Unsuited, match="grow too fast"):
            by_pass(sg.Problem(program, cost).expectation(), {})
    with pytest.raises(sg.NoAnswer):
        by_pass(sg.Problem(program, "1/(a + b + c - 500)").expectation(), {})


def test_a_pole_of_the_derivative_in_the_tail_is_not_passed_over():
    problem = sg.Problem(dict.fromkeys("abc", "Poisson(1/2)"), "sqrt(abs(a + b + c - 500) + t)")
    with pytest.raises(Unsuited, match="pole"):
        by_pass(problem.gradient("t"), {"t": 0})


def test_a_rare_event_is_not_taken_for_zero():
    truth = mp.exp(-3) * mp.mpf(3) ** 45 / mp.factorial(45)
    problem = sg.Problem(dict.fromkeys("abc", "Poisson(1)"), "a + b + c == 45")
    assert_equal(problem.expectation().evaluate(), truth)


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} was called"))


DOUBLING = chain(24, {"s0": 0}, {"b@": "Bernoulli(p)", "s#": "2*s@ + b@"})
PLANE = {"a@": "Categorical(probs=[p, p, 1/2 - p, 1/2 - p])", "x#": "x@ + [1, -1, 0, 0][a@]"}
PLANE["y#"] = "y@ + [0, 0, 1, -1][a@]"
TOO_LARGE = [
    (DOUBLING, "abs(s24 - 1000)", "20,000 states"),
    (chain(20, {"s0": 0}, {"b@": "Bernoulli(sigmoid(p - s@))", "s#": "s@/2 + b@"}), "s20", "4,000 different laws"),
    (chain(10, {"s0": 500}, {"s#": "Binomial(1000, (s@ + p)/1001)"}), "sqrt(s10)", "limit of 2,000,000"),
    (chain(150, {"x0": 0, "y0": 0}, PLANE), "sqrt(x150**2 + y150**2)", "limit of 2,000,000"),
    (
        chain(20, {"s0": 1}, {"b@": "Bernoulli(sigmoid(p + s@))", "s#": "sigmoid(s@ - b@)"}),
        "s20",
        "no paths have met.* 20,000 states",
    ),
]


@pytest.mark.parametrize(
    ("program", "cost", "limit"), [TOO_LARGE[0], *(pytest.param(*c, marks=pytest.mark.slow) for c in TOO_LARGE[1:])]
)
def test_a_program_past_a_limit_is_refused_before_any_moment_or_formula(monkeypatch, program, cost, limit):
    quantity = sg.Problem(program, cost).expectation()
    forbid(monkeypatch, propagation._Propagation, "advanced")
    forbid(monkeypatch, ClosedForm, "cases_for")
    with pytest.raises(sg.NoAnswer, match=limit):
        quantity.evaluate({"p": "1/3"})


def test_a_sum_of_too_many_terms_is_not_begun(monkeypatch):
    forbid(monkeypatch, independent, "summed")
    assert sg.Problem(DOUBLING, "abs(s24 - 1000)").expectation().formula is None


@pytest.mark.slow
def test_a_program_past_the_limits_of_the_pass_keeps_an_answer_that_separates(monkeypatch):
    monkeypatch.setattr(trellis, "STATES", 100)
    monkeypatch.setattr(limits, "TERMS", 200)
    program = chain(6, {"x0": 0, "y0": 0}, {"a@": "Bernoulli(p)", "b@": "Bernoulli(p)", "x#": "2*x@ + a@"})
    program |= chain(6, {}, {"y#": "2*y@ + b@"})
    quantity = sg.Problem(program, "(abs(x6 - 9) + abs(y6 - 9))*a0").expectation()
    with pytest.raises(TooManyStates):
        by_pass(quantity, {"p": 0.5})
    truth = sum(abs(x - 9) + abs(y - 9) for x in range(32, 64) for y in range(64)) / 64**2
    assert_equal(quantity.evaluate({"p": 0.5}), truth)


@pytest.mark.parametrize(
    ("cost", "is_too_long"),
    [
        ("abs(S - 9)", True),
        ("abs(S - 9)*(T - 3)", True),
        ("abs(T - 9)", False),  # its partial sums meet again
        ("abs(S - 9)*P", False),  # a 0 ends a path
        ("where(b0, exp(S), cos(S))", False),
        ("log(1 + exp(S)) + S % 3", False),
        ("H > 9", False),  # it is decided once a few have come up
    ],
)
def test_the_terms_that_are_counted_ahead_are_sure_to_be_met(cost, is_too_long):
    parts = {"S": total("2**@*b@", 16), "T": total("b@", 16), "H": total("2**@*(b@ > 0)", 16)}
    for name, part in (parts | {"P": total("b@", 16, sign="*")}).items():
        cost = cost.replace(name, f"({part})")
    node = sg.Problem(chain(16, {}, {"b@": "Bernoulli(1/2)"}), cost).expectation().question.plan.definitions[-1].tree
    finite = {x: law.masses() for x, law in node.draws.items()}
    assert has_too_many_terms(node.integrand, finite, holder(finite)) == is_too_long


def test_coins_are_drawn_in_the_order_of_the_program_and_not_of_their_names(monkeypatch):
    monkeypatch.setattr(trellis, "STATES", 3)
    problem = sg.Problem(chain(12, {"s0": 0}, {"b@": "Bernoulli(1/2)", "s#": "min(s@ + b@, 2)"}), "s12")
    assert_holds(by_pass(problem.expectation(), {}), 2 - mp.mpf(14) / 2**12)


def test_one_wide_step_does_not_count_against_the_narrow_ones(monkeypatch):
    monkeypatch.setattr(trellis, "TRANSITIONS", 500)
    first = {"u": "Binomial(9, 1/2)", "v": "Binomial(9, 1/2)", "s0": "u > v"}
    problem = sg.Problem(chain(20, first, {"s#": "Bernoulli(1/10 + 4*s@/5)"}), "s20")
    tie = mp.binomial(18, 9) / 2**18
    assert_holds(by_pass(problem.expectation(), {}), (1 - tie * (mp.mpf(4) / 5) ** 20) / 2)


@pytest.mark.slow
def test_a_nested_function_of_the_latest_draws_is_not_taken_for_a_tree():
    lines = {"a#": "Bernoulli(sigmoid(h@))"} | {f"{new}#": f"{old}@" for old, new in pairwise("abcduvw")}
    lines["h#"] = "tanh(1 + log(2 + exp(tanh(a# + b#/2 + c#/4 + d#/8 + u#/16 + v#/32 + w#/64) - 1)))"
    program = chain(24, {f"{name}0": 0 for name in "abcduvwh"}, lines)
    h = [mp.tanh(1 + mp.log(2 + mp.exp(mp.tanh(mp.mpf(window) / 64) - 1))) for window in range(128)]
    masses = {0: mp.mpf(1) / 2, 64: mp.mpf(1) / 2}
    for _ in range(23):
        earlier, masses = masses, dict.fromkeys(range(128), 0)
        for window, mass in earlier.items():
            masses[window // 2 + 64] += mass * WORDS["sigmoid"](h[window])
            masses[window // 2] += mass * WORDS["sigmoid"](-h[window])
    assert_holds(by_pass(sg.Problem(program, "h24").expectation(), {}), mp.fdot(masses.values(), h))


def test_a_chain_of_binomials_builds_no_mass_in_symbols(monkeypatch):
    forbid(monkeypatch, sg.Binomial, "masses")
    problem = sg.Problem(chain(12, {"s0": 9}, {"s#": "Binomial(s@, sigmoid(t))"}), "s12 == 0")
    assert_holds(by_pass(problem.expectation(), {"t": 2}), (1 - WORDS["sigmoid"](2) ** 12) ** 9)


def test_a_wide_first_step_is_not_taken_for_a_tree():
    program = chain(3, {"s0": "log(1 + exp(sqrt(2 + log(3 + t))))"}, {"b@": "Binomial(100, 1/2)", "s#": "s@ + b@"})
    assert_holds(by_pass(sg.Problem(program, "abs(s3) - s0").expectation(), {"t": 0}), 150)


@pytest.mark.slow
def test_a_tree_of_states_that_stays_within_the_limit_is_followed():
    ends = [mp.mpf(1)]
    for _ in range(9):
        ends = [WORDS["sigmoid"](s + b) for s in ends for b in (0, 1)]
    program = chain(9, {"s0": 1}, {"b@": "Bernoulli(1/2)", "s#": "sigmoid(s@ + b@)"})
    program |= chain(9, {"u0": 1}, {"c@": "Bernoulli(1/2)", "u#": "sigmoid(u@ + c@)"})  # the first tree has ended
    assert_holds(by_pass(sg.Problem(program, "s9 + u9").expectation(), {}), 2 * mp.fsum(ends) / 2**9)


@pytest.mark.parametrize(
    ("noise", "test", "chance"),
    [
        ("Uniform(0, 1)", "u@ < p", lambda s, p: p),
        ("Uniform(0, 2)", "2*u@ <= 7*p*s@", lambda s, p: min(7 * p * s / 4, 1)),
        ("Normal(p - s@/2, 2)", "u@ > 0", lambda s, p: mp.ncdf((p - s / 2) / 2)),
    ],
)
def test_noise_that_is_only_compared_is_a_coin(noise, test, chance):
    def mean(p):
        law = law_after(6, 1, lambda s: [(min(s + 1, 3), chance(s, p)), (max(s - 1, 0), 1 - chance(s, p))])
        return sum(mass * s for s, mass in law.items())

    program = chain(6, {"s0": 1}, {"u@": noise, "s#": f"clip(s@ + where({test}, 1, -1), 0, 3)"})
    assert_equal(sg.Problem(program, "s6").gradient("p").evaluate({"p": 0.25}), mp.diff(mean, mp.mpf(1) / 4))


@pytest.mark.slow
def test_a_long_program_whose_laws_have_kinks_that_move():
    def mean(p):
        def moves(s):
            chance = min(max(p * s, mp.mpf(1) / 10), mp.mpf(9) / 10)
            return [(min(s + 1, 6), chance), (max(s - 1, 0), 1 - chance)]

        return sum(mass * s for s, mass in law_after(14, 1, moves).items())

    lines = {"b@": "Bernoulli(clip(p*s@, 0.1, 0.9))", "s#": "clip(s@ + 2*b@ - 1, 0, 6)"}
    gradient = sg.Problem(chain(14, {"s0": 1}, lines), "s14").gradient("p")
    assert_equal(gradient.evaluate({"p": 0.25}), mp.diff(mean, mp.mpf(1) / 4))


def test_a_sigmoid_leaves_no_condition_for_each_state(monkeypatch):
    forbid(monkeypatch, ReachableValues, "of")
    program = chain(6, {"s0": 0}, {"b@": "Bernoulli(sigmoid(p - s@))", "s#": "s@/2 + b@"})
    assert sg.Problem(program, "s6").parameters == ("p",)


def test_the_count_of_terms_is_exact_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "TERMS", 30)  # five coins take 2 + 4 + 8 + 16 terms before the last
    program, cost = chain(5, {}, {"b@": "Bernoulli(1/2)"}), f"abs({total('2**@*b@', 5)} - 7)"
    node = sg.Problem(program, cost).expectation().question.plan.definitions[-1].tree
    finite = {x: law.masses() for x, law in node.draws.items()}
    assert not has_too_many_terms(node.integrand, finite, holder(finite))
    monkeypatch.setattr(limits, "TERMS", 29)
    assert has_too_many_terms(node.integrand, finite, holder(finite))
