"""Seeded awkward programs, and a question about each.

Texts grow from `FORMS`, whose holes name other forms. A hole that stands twice in a form is filled once, and a digit
tells holes of one kind apart. Numbers are small and dyadic, so that ties and probabilities of 0 and 1 are frequent and
exact. A new word is one more form.
"""

import ast
import re
from collections import defaultdict
from typing import NamedTuple

VALUES = {"t": (0, 0, 1, 1, -1, 0.5, -0.5, 2), "p": (0.5, 0.5, 0.25, 0.25, 0.75, 0.75, 0, 1)}


def forms(text):
    return [form.strip() for form in re.split(r"[|\n]", text) if form.strip()]


FORMS = {
    "number": forms("0 | 1 | 1 | 2 | -1 | 1/2"),
    "shift": forms("t | t | t | p | {number}"),
    "linear": forms("""
        {variable} | {variable} | {variable} - {shift} | {variable} - {shift} | {shift} - {variable} | t*{variable}
        {variable} + {variable2} | {variable} - {variable2} | {variable} + t*{variable2} | t"""),
    "rough": forms("""
        abs({linear}) | relu({linear}) | step({linear}) | sign({linear}) | min({linear}, {shift})
        max({linear}, {variable}) | clip({linear}, -1, 1) | {variable} >= {shift} | {variable} == {number}
        where({linear} > 0, {variable}, {shift}) | [t, 1][{bit}] | abs(t) | {variable}**2 < {shift}
        floor({count}/2) | ceil(-{count}/2) | round({count}/2) | {count} % 2
        log_prob(Normal({shift}, 2), {variable}) | floor({linear}) | round({linear}) | ceil({linear}/2) | {linear} % 2
        exp({masked}) | exp({masked} + {masked2}) | max({masked}, -2) | sigmoid({masked} + {shift}) | {masked} > -1"""),
    "target": forms("""
        Uniform({shift} - 1, 2 + p) | Uniform(0, 1) | Exponential(rate=1 + p) | Bernoulli({chance}) | Poisson(p)
        Binomial(2, {chance}) | Categorical(probs=[{chance}/2, 1 - {chance}, {chance}/2])"""),
    "chance": forms("p | p | sigmoid(t) | {bit}*p | 1/4 | 1 | clip(t, 0, 1)"),
    "masked": forms("log_prob({target}, {variable}) | log_prob({target}, {variable}) | log_prob({target}, {linear})"),
    "mask": forms("where({bit}, -inf, {shift}) | t + log({bit}) | [0, -inf][{bit}] | log({chance}) | -inf"),
    "given": forms("""
        {variable} >= {shift} | {variable} > 0 | {last} < 1 | {bit} | {count} == 1 | {bit} + {count} > 0 | exp({masked})
        sigmoid({linear}) | {bit}*p + 1/4 | exp(log_prob(Normal({variable}, 1), {shift}))"""),
    "quadratic": forms("""
        -{linear}**2/4 | -{last}**2/2 + t*{variable}/2 | -({last} - {variable})**2/4 - ({variable2} - t)**2/4
        t*{last}*{variable}/8 | p*{last}**2/4 | {linear}/2 | -p*({last} + {variable} + {variable2})**2/8"""),
    "real": forms("{linear} | {linear} | {rough} | {rough} | {variable}*{rough} | {guarded}"),
    "ratio": forms("""
        {variable}/({variable} + {variable2}) | 1/{linear} | 1/(1 + {linear}) | {variable}/(1 + {variable2}**2)
        {linear}/abs({linear}) | atan(1/{linear}) | log(abs({linear})) | sqrt({linear}) | {variable}/{variable}
        where({variable} > 0, {shift}/{variable}, 0) | where({linear} != 0, 1/{linear}, 1) | 1/(1 + abs({linear}))"""),
    "probability": forms("""
        p | p | p | 1/2 | sigmoid(t) | sigmoid(t) | sigmoid({linear}) | sigmoid({rough})
        {bit}*p | {bit}*p | {bit}/2 | 1 - {bit}*p | 1/2 + t*sin({variable})/3 | sigmoid({jump})
        {bit} | {bit}*sigmoid(t) | clip({linear}, 0, 1) | clip({linear}, 0, 1) | step({linear})*p | [p, 1][{bit}]
        [0, p][{bit}] | {count}/({count} + 1) | 1 - exp(-p*{count}) | where({linear} > 0, p, 1) | 1/4 + {bit}/2
        min(1, p*{count}) | t**2/(1 + t**2) | tanh(relu({linear})) | p + {bit}/4 | p*{count}"""),
    "rate": forms("1 | p | 2*p | {bit}*p | {bit} + p | clip({linear}, 0, 2) | step({linear}) | 1 + t*sin({variable})"),
    "scale": forms("""
        1 | 1 | 1 | 2 | 1/2 + p | 1 + {bit} | 1 + step({linear}) | 1 + abs(t) | p + {bit}
        3/2 + t*sin({variable})"""),
    "location": forms("0 | t | t | {linear} | {rough} | {jump} | {jump}"),
    "drift": forms("0 | t | {variable}/2 | {variable}/2 + t | p*{variable} | ({variable} - {variable2})/2"),
    "spread": forms("1 | 1/2 | 1/2 + p/2"),
    "jump": forms("sign({variable} - t) | {variable} > t | atan(1/({variable} - t + 1/8)) | abs(t) | clip(t, -1, 1)"),
    "trials": forms("2 | 3 | {count} | {count} | {count} | 2*{bit} | {count} + 1"),
    "row": forms("[1/4, 3/4] | [p, 1 - p] | [1 - p, p] | [1, 0] | [0, 1]") * 4 + forms("[1/2, 3/4] | [p, p]"),
    "term": forms("{guarded} | {guarded} | {guarded} | {real} | {real} | {linear}**2 | {ratio}"),
    "cost": forms("{term} | {term} | {term} + {last} | {term}*{last} | {term} + {term2} | {last}*{shift} - {term}"),
    "total": forms("""
        sum({term} + {last}) | sum({term}*{last}) | sum({last})**2 | sum({last})*sum({real} - {last}) | sum({last}) == 1
        log(sum(1 + {last}**2)) | sum({last})/sum(1 + {last}**2) | abs(sum({last}) - {shift}) | sum({last}) >= 2
        where(sum({last}) > 0, sum({real}*{last})/sum({last}), 0) | 1/sum({last}) | exp(-sum({last}**2))
        prod({last} - {shift}) | prod(1 + {last}**2) | logsumexp(t*{last}) | max({last}) | min({last} - {shift})
        max({real}*{last}) | max(t*{last}) | max({last}) - min({last}) | max({last})*sum({last}) | max({last}) > {shift}
        exp(sum(log_prob({target}, {last}))) | sum(exp(log_prob({target}, {last})))"""),
    "extreme": forms("""
        max({last}) | min({last}) | max(t*{last}) | max({last}) - min({last}) | max({last})*min({last}) | max({last})**2
        max(-({last} - {shift})**2) | min(abs({last})) | max({last}) > {shift} | max({last} + t)*sum({last})"""),
    "loss": forms("""
        stop(f - mean(f))*log_p | stop(f > mean(f))*log_p | stop(f >= mean(f))*log_p + f | (f - mean(f))**2
        stop((f - mean(f))/(std(f, ddof=1) + 1/8))*log_p | stop(f/mean(1 + f**2))*log_p | stop(f)*log_p + f
        stop(where(var(f, ddof=0) > 0, (f - mean(f))/std(f, ddof=0), 0))*log_p | rank(f)*log_p | stop(max(f))*log_p
        stop(rank(f)**2 - rank(-f))*log_p + f | max(f) + stop(f - min(f))*log_p | stop(f == max(f))*log_p
        A = f - mean(f); B = stop(A); B*log_p + A**2 | stop(prod(f))*log_p + logsumexp(f)"""),
    "ranked": forms("stop(f - mean(f))*log_p + f*mean(f) | rank(f)*log_p | stop(max(f))*log_p | max(f) - min(f)"),
}
HOLE = re.compile(r"{([a-z]+)\d?}")


class Law(NamedTuple):
    """A measure's form, the kind of its values, and terms that are defined only where its draw `{new}` has mass."""

    form: str
    kind: str
    guarded: str


BERNOULLI = Law(
    "Bernoulli({probability})",
    "bit",
    """where({new}, {variable}/{probability}, 0) | where({new}, 1/{probability}, t) | {new}*exp(-log_p({new}))
    where({new}, log({probability}), 0) | where({new}, 0, 1/(1 - {probability})) | log_p({new})
    1/(1 - {new} + {probability})""",
)
BINOMIAL = Law(
    "Binomial({trials}, {probability})",
    "count",
    """1/(1 + {trials} - {new}) | sqrt({trials} - {new}) | where({new} > 0, {new}/{trials}, 0) | log_p({new})
    where({new} > 0, 1/{probability}, 0)""",
)
FINITE = [
    *[BERNOULLI] * 7,
    *[BINOMIAL] * 3,
    Law("Bernoulli(logits={linear})", "bit", "log_p({new})"),
    Law("Binomial(2, logits={mask})", "count", "log_p({new}) | {new}*t"),
    Law("Categorical(logits=[{mask}, 0, {mask2}])", "count", "[1, t, -2][{new}] | log_p({new}) | exp(-log_p({new}))"),
    Law("Mass({shift}*x, low=-1, high=1, normalize=True)", "variable", "log_p({new}) | 1/(2 + {new})"),
    Law(
        "Categorical(probs=[{probability}/2, 1 - {probability}, {probability}/2])",
        "count",
        "[1/{probability}, t, 0][{new}] | exp(-log_p({new})) | where({new} == 1, log(1 - {probability}), 1)",
    ),
    Law("Categorical(logits=[{linear}, 0, {shift}])", "count", "[1, t, -2][{new}] | log_p({new})"),
    Law("Categorical(probs=[{row}, {row2}][{bit}])", "bit", "1/[{row}, {row2}][{bit}][{new}]"),
    Law("Mass(log([[{row}, {row2}], [{row3}, {row4}]][{bit}][{bit2}][x]), low=0, high=1)", "bit", "log_p({new})"),
]
ONE_HOT = [
    Law("Categorical(logits=[{linear}, 0, t])", "bit", "log_p({new})"),
    Law("Categorical(probs=[{probability}, (1 - {probability})/2, (1 - {probability})/2])", "bit", BERNOULLI.guarded),
]
ENDLESS = [
    *[Law("Poisson({rate})", "count", "where({new} > 0, 1/{rate}, 0) | 1/(1 + {new})")] * 3,
    Law("Geometric([1, 3/4][{bit}], start=0)", "count", "where({new} > 0, 1/{bit}, t)"),
    Law("Mass(-(x - {shift})**2/2, low=-inf, normalize=True)", "variable", "{new}**2 | {new} % 2 | {new} < 0"),
]
COUNTS = [
    *[Law("Poisson(1 + p)", "count", "{new}"), Law("Geometric(1/2 + p/2, start=0)", "count", "{new}")] * 2,
    *[Law("Binomial({count}, {chance})", "count", "1/(1 + {count} - {new}) | {new} == {count}")] * 4,
    Law("Binomial({count} + {count2}, p)", "count", "{new} == 1"),
    Law("Binomial(3, {chance})", "count", "{new}"),
    Law("Poisson(p*{count}/8)", "count", "where({new} > 0, 1/{count}, 0)"),
]
LINEAR_NORMAL = Law("Normal({drift}, {spread})", "variable", "{new}")
NORMAL = Law("Normal({location}, {scale})", "variable", "log_p({new}) | {new}**2")
UNIFORM = Law("Uniform({location} - 1, {location} + 1)", "variable", "sqrt({new} + 2 - {location}) | ({new} - 1)**2")
CONTINUOUS = [
    *[NORMAL] * 5,
    *[UNIFORM] * 2,
    Law("Normal({shift}, {bit})", "variable", "{new} == {shift} | where({new} > {shift}, 1/{bit}, t)"),
    Law("Uniform(0, {count})", "variable", "where({new} > 0, {new}/{count}, t) | sqrt({count} - {new})"),
    Law("Uniform(0, {scale})", "variable", "sqrt({new}) | {new} < {scale}"),
    Law("Uniform({shift}, {shift} + {bit})", "variable", "{new} == {shift} | {new}**2"),
    Law("Exponential(rate={scale})", "variable", "log({new}) | exp(-{new})"),
    Law("Laplace({location}, 1)", "variable", "log_p({new})"),
    Law("Cauchy({location}, 1)", "variable", "atan({new}) | 1/(1 + {new}**2)"),
    Law("LogNormal({location}/2, 1/4)", "variable", "log({new})"),
    Law("Gamma(2, rate={scale})", "variable", "1/{new} | log_p({new})"),
    Law("Beta({scale}, 1)", "variable", "log({new}) | sqrt(1 - {new})"),
    Law("Density({location}*x, low=0, high=1, normalize=True)", "variable", "log_p({new}) | sqrt({new})"),
    Law("Density(log(step(x - {bit})*step({bit} + 1 - x)), low=0, high=2)", "variable", "sqrt({new} - {bit})"),
    Law("Density(log(1 + ({probability} - 1/2)*(4*x - 2)), low=0, high=1)", "variable", "log_p({new})"),
    Law("TruncatedNormal({shift}, 1, low={bit})", "variable", "sqrt({new}) | {new} > {bit}"),
]
BIVARIATE = Law("MultivariateNormal([t, 0], scale_tril=[[1, 0], [{shift}, 1]])", "variable", "log_p({new})")

# A step of a chain: its draw `{new}` from the state `{old}`, the next state, and terms as in a Law.
CHAIN_STEPS = [
    ("Bernoulli({old}/{left})", "{old} - {new}", "1/(1 + {next}) | sqrt({next}) | where({new}, 1/{old}, 0)"),
    ("Bernoulli(p*{old}/2)", "{old} - {new}", "1/(1 + {next}) | log(1 + {next}) | [1, t, 3][{next}]"),
    ("Binomial({old}, p)", "{new}", "1/(1 + {old} - {new}) | where({new} > 0, 1/{old}, t)"),
    ("Bernoulli(min({old}, 1)*p)", "{new}", "1/(1 + {old} - {new}) | where({new}, 1/({old}*p), 0)"),
    ("Bernoulli(sigmoid(t*{old}))", "min(2, {old}*{new} + {new})", "{next}*t | where({new}, 1/{next}, 0)"),
    ("Bernoulli([0, p, 1][{old}])", "clip({old} + 1 - 2*{new}, 0, 2)", "{new}*exp(-log_p({new})) | abs({next} - t)"),
    ("Bernoulli(exp(-p*{old}))", "{old} + 2*{new} - 1", "{next}**2 | {next} == 0 | sqrt({next}) | floor({next}/2)"),
    ("Bernoulli(p)", "where({old} == 1, 2*{new}, {old} - {new}*({old} > 0))", "[1, t, 3][{next}] | {next} > t"),
    ("Bernoulli(logits=t - {old})", "({old} + {new}) % 3", "{next}*t | log_p({new}) | where({new}, 1/(1 + {old}), t)"),
    ("Bernoulli(logits=t + log({old}))", "max({old} - {new}, 0)", "{next} | where({new}, 1/{old}, 0)"),
]


class Program(NamedTuple):
    entries: dict
    cost: str
    given: str | None = None


class Question(NamedTuple):
    """`kind` is a method of the problem, or else of its `estimator`. A covariance is that of the two parameters."""

    kind: str
    wrt: str | list = ""
    estimator: str = ""
    options: dict = {}  # noqa: RUF012 (it is never changed)

    @property
    def arguments(self):
        return [self.wrt] if self.kind == "gradient" else []


class Case(NamedTuple):
    program: Program
    question: Question
    points: list


def tidy(text):
    return ast.unparse(ast.parse(text)).replace("\n", "; ")


class Writer:
    """A program as it is being written."""

    def __init__(self, random):
        self.random, self.entries, self.known = random, {}, defaultdict(list)

    def fill(self, form, holes=None):
        holes = {} if holes is None else holes

        def filled(match):
            if match[0] not in holes:
                holes[match[0]] = f"({self._grow(match[1])})"
            return holes[match[0]]

        return HOLE.sub(filled, form)

    def _grow(self, kind):
        if kind == "last":
            return self.known["variable"][-1]
        if kind in FORMS:
            return self.fill(self.random.choice(list(filter(self._can_fill, FORMS[kind]))))
        return self.random.choice(self.known[kind][-3:])

    def _can_fill(self, form):
        return all(map(self._can_grow, HOLE.findall(form)))

    def _can_grow(self, kind):
        if kind in FORMS:
            return any(map(self._can_fill, FORMS[kind]))
        return kind in ("new", "last") or self.known[kind]

    def draw(self, laws, *, components=1, copies=""):
        law, number = self.random.choice([law for law in laws if self._can_fill(law.form)]), len(self.entries)
        names = [f"{letter}{number}" for letter in "vwy"[:components]]
        holes = {"{new}": names[0]}
        self.entries[", ".join(names) + copies] = tidy(self.fill(law.form, holes))
        guarded = list(filter(self._can_fill, forms(law.guarded)))
        self.known["guarded"].append(self.fill(self.random.choice(guarded), holes))
        kinds = ["bit", "count", "variable"]
        for kind in kinds[kinds.index(law.kind) :]:
            self.known[kind] += names

    def sometimes_define(self):
        if self.random.random() < 0.2:
            name = f"d{len(self.entries)}"
            self.entries[name] = tidy(self.fill("{rough}"))
            self.known["variable"].append(name)

    def dependent(self, *laws):
        for each in laws:
            self.draw(each)
            self.sometimes_define()
        return self.fill("{cost}")


def finite(writer):
    return writer.dependent(*[FINITE] * writer.random.choice([2, 2, 2, 3, 3, 4]))


def endless(writer):
    return writer.dependent(*writer.random.sample([ENDLESS, FINITE], 2))


def one_continuous(writer):
    laws = [CONTINUOUS, *[FINITE] * writer.random.choice([1, 1, 1, 2])]
    return writer.dependent(*writer.random.sample(laws, len(laws)))


def counts(writer):
    writer.dependent(*[COUNTS] * writer.random.choice([2, 2, 3]))
    return writer.fill(writer.random.choice(["{guarded}", "{last}**2", "{count} + {count2} > 2", "{real}"]))


def gaussian(writer):
    for _ in range(writer.random.choice([2, 3, 3])):
        writer.draw([LINEAR_NORMAL])
    return writer.fill(writer.random.choice(["1", "{variable}", "{variable}*{linear}"]) + "*exp({quadratic})")


def mixed_poisson(writer):
    writer.dependent([NORMAL, UNIFORM], [Law("Poisson(3 + 2*t*sin({variable}))", "count", "{new}")])
    return writer.fill("{last}*{shift} + {last}**2")


def two_continuous(writer):
    if writer.random.random() < 0.2:
        writer.draw([BIVARIATE], components=2)
    else:
        writer.dependent([NORMAL, NORMAL, UNIFORM], [NORMAL, UNIFORM, UNIFORM])
    return writer.fill(writer.random.choice(["{last}", "{last}**2", "{real}", "{ratio}", "{ratio}"]))


def one_hot(writer):
    writer.draw(FINITE)
    writer.draw(ONE_HOT, components=3)
    return writer.dependent(*[FINITE] * writer.random.choice([0, 1]))


def chain(writer):
    """Long enough that the package takes it by recursion, and not path by path."""
    random, terms = writer.random, []
    (law, update, guarded), length = random.choice(CHAIN_STEPS), random.choice([4, 4, 4, 4, 5, 6, 9])
    term, writer.entries["s0"] = random.choice(forms(guarded)), random.choice(["2", "2", "1", "Binomial(2, p)"])
    for k in range(length):
        names = {"old": f"s{k}", "new": f"a{k}", "next": f"s{k + 1}", "left": length + 2 - k}
        writer.entries |= {f"a{k}": law.format(**names), f"s{k + 1}": update.format(**names)}
        terms.append(f"({term.format(**names)})")
    writer.known["variable"] = writer.known["count"] = ["s1", f"s{length // 2}", f"s{length}"]
    return random.choice([terms[-1], terms[-1], " + ".join(terms), f"({terms[-1]})*a0 + t*a1"])


def irregular_chain(writer):
    writer.dependent(*[[BERNOULLI]] * writer.random.choice([5, 6]))
    return " + ".join(writer.random.sample(writer.known["guarded"], 2))


def copies(writer):
    random = writer.random
    if random.random() < 0.3:
        writer.draw(FINITE)
    shared, count = dict(writer.entries), random.choice(["[2]", "[3]", "[K]"])
    writer.draw(FINITE, copies=count)
    if not shared and random.random() < 0.6:
        writer.draw([BERNOULLI], copies=count)
    return writer.fill("{total}")


def many_copies(writer):
    """49 is the least count n for which n*(1/n) is not 1 in float64."""
    writer.draw([BERNOULLI._replace(form="Bernoulli({probability}/16)", guarded="log_p({new})")], copies="[49]")
    return writer.fill("{total}")


def continuous_copies(writer):
    writer.draw([NORMAL, UNIFORM], copies="[2]")
    writer.draw([BERNOULLI], copies="[2]")
    return writer.fill("sum({guarded})")


def continuous_extreme(writer):
    writer.draw([NORMAL, UNIFORM, Law("Uniform(0, 1 + p)", "variable", "{new}")], copies="[2]")
    return writer.fill("{extreme}")


def group(writer):
    return writer.dependent(*[FINITE] * writer.random.choice([1, 1, 2]))


def continuous_group(writer):
    writer.draw([NORMAL, UNIFORM])
    return writer.fill("{real}")


SHAPES = {
    finite: 33,
    endless: 5,
    counts: 3,
    gaussian: 2,
    one_continuous: 13,
    mixed_poisson: 0.5,
    two_continuous: 4,
    one_hot: 6,
    chain: 5,
    irregular_chain: 3,
    copies: 10,
    many_copies: 1,
    continuous_copies: 0.5,
    continuous_extreme: 1,
    group: 8.5,
    continuous_group: 0.7,
}


def random_question(writer, shape, parameters, is_conditional):
    random = writer.random
    if not parameters:
        return Question(random.choice(["expectation", "expectation", "variance"]))
    wrt, moment = random.choice(parameters), random.choice(["mean", "variance", "variance", "bias"])
    if shape is group:
        samples = random.choice([2, 3, 3, 5] if len(writer.entries) == 1 else [2, 3])
        if random.random() < 0.2:
            return Question(moment, wrt, "score-leave-one-out", {"samples": samples})
        return Question(moment, wrt, "surrogate", {"loss": tidy(random.choice(FORMS["loss"])), "samples": samples})
    if shape is continuous_group:
        options = {"loss": tidy(writer.fill("{ranked}")), "samples": 2}
        return Question("mean", wrt, "surrogate", options | {"reparameterized": random.random() < 0.5})
    kind = random.choices(["expectation", "variance", "gradient", "estimator"], [6, 1, 6, 0 if is_conditional else 6])[
        0
    ]
    if kind != "estimator":
        return Question(kind, wrt if kind == "gradient" else "")
    if len(parameters) == 2 and random.random() < 0.3:
        wrt, moment = parameters, random.choice(["covariance", "variance"])
    if shape in (two_continuous, gaussian):
        return Question(moment, wrt, "pathwise")
    moving = shape in (one_continuous, continuous_copies, continuous_extreme) and random.random() < 0.6
    if random.random() < 0.15:
        drawn = [key.split(",")[0] for key, text in writer.entries.items() if text[0].isupper()]
        loss = f"stop(f)*log_p({random.choice(drawn)}) + f" if "[" not in "".join(drawn) else "f*log_p"
        return Question(moment, wrt, "surrogate", {"loss": loss, "reparameterized": moving})
    return Question(moment, wrt, "hybrid" if moving else "score", random.choice([{}, {}, {"baseline": 1}]))


def random_case(random):
    writer, (shape,) = Writer(random), random.choices(list(SHAPES), list(SHAPES.values()))
    program = Program(writer.entries, tidy(shape(writer)))
    if shape in (finite, endless, counts, one_continuous, chain, one_hot) and random.random() < 0.15:
        program = program._replace(given=tidy(writer.fill("{given}")))
    elif shape is gaussian and random.random() < 0.3:
        program = program._replace(cost=tidy(writer.fill("{linear}")), given=tidy(writer.fill("exp({quadratic})")))
    words = set(re.findall(r"\w+", str(program)))
    parameters = [name for name in VALUES if name in words]
    fixed = {"K": random.choice([1, 2, 3])} if "K" in words else {}
    count = {continuous_copies: 1, continuous_group: 1, continuous_extreme: 1, gaussian: 1, two_continuous: 2}.get(
        shape, 3
    )
    points = [tuple(random.choice(VALUES[name]) for name in parameters) for _ in range(count)]
    points = [dict(zip(parameters, point, strict=True)) | fixed for point in dict.fromkeys(points)]
    return Case(program, random_question(writer, shape, parameters, program.given), points)
