"""Seeded random programs, each as text for the engine and as PyTorch and JAX code for the replay.

Run it with a count and a first seed to try more of them.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass
from functools import partial

import pytest

import symgrad as sg
from symgrad.testing import gradcheck, moments

# A family's text, where P is a positive number, R a real one and Q a probability.
DISCRETE = ["Bernoulli({Q})", "Binomial(2, {Q})", "Categorical(logits=[{R}, 0, t/2])"]
COUNTS = ["Poisson({P}/4)", "Geometric(0.7 + {Q}/4, start=1)"]
CONTINUOUS = [
    *("Normal({R}, {P})", "LogNormal({R}/4, {Q}/2)", "Uniform(-{P}, 1 + {Q})", "Exponential(rate={P})"),
    *("Gamma(2.5, rate={P})", "Laplace({R}, {P})", "Gumbel({R}, {P})"),
]
ALONE = [*CONTINUOUS, "Beta(2 + {P}, 3)"]  # which is two draws in JAX, and so takes long
TERMS = [
    *("{c}*{x}", "({x} - {c})**2", "t*{x}", "{x}*{y}", "abs({x} - {c})", "relu({x} - {c} - t)"),
    *("max({x}, {c})", "step({x} - {c})", "{y}*step({c} + t - {x})"),
]


@dataclass
class RandomProgram:
    draws: dict[str, str]
    cost: str
    moving: list[str]
    t: float


def random_program(seed):
    """Whole-numbered draws never land on a kink, where the libraries' conventions differ."""
    pick, draws, moving = random.Random(seed), {}, []

    def constant():
        return (2 * pick.randint(0, 7) + 1) / 8

    shapes = [[DISCRETE] * 3, [DISCRETE, COUNTS], [ALONE], [DISCRETE[:2], CONTINUOUS], [CONTINUOUS, DISCRETE[:1]]]
    for name, kind in zip("xyz", pick.sample(shape := pick.choice(shapes), len(shape)), strict=False):
        parent = f" {pick.choice('+-')} {constant() / 4}*{pick.choice(list(draws))}" if draws else ""
        if parent and any(text.startswith(("LogNormal", "Poisson", "Geometric")) for text in draws.values()):
            parent = f" + 1/(1 + {list(draws)[-1]})"  # or a probability would round to 0 or 1 in the parent's tail
        real = f"({constant()}*t{parent})"
        draws[name] = pick.choice(kind).format(R=real, Q=f"sigmoid{real}", P=f"(0.5 + sigmoid{real})")
        if kind in (CONTINUOUS, ALONE) and not draws[name].startswith("Beta") and pick.random() < 0.6:
            moving.append(name)  # the libraries move a Beta draw along other paths
    terms = [pick.choice(TERMS).format(x=name, y=pick.choice(list(draws)), c=constant()) for name in [*draws, "x"]]
    return RandomProgram(draws, " + ".join(terms), moving, pick.choice([-0.5, 0.25, 0.75]))


def by_engine(program):
    problem, at = sg.Problem(program.draws, program.cost), {"t": program.t}
    scores = " + ".join(f"log_p({name})" for name in program.draws if name not in program.moving)
    loss = f"f + stop(f)*({scores})" if scores else "f"
    estimator = problem.estimator("surrogate", wrt="t", loss=loss, reparameterized=program.moving)
    quantities = estimator.mean(), estimator.variance(), problem.gradient("t")
    return [float(quantity.evaluate(at, digits=8)) for quantity in quantities]


def cost_and_loss(program, names, stop, t):
    """In `names`, a family gives a function from the draw's place and whether it moves, to it and its log-density."""
    names, score = names | {"t": t}, 0
    for place, (name, text) in enumerate(program.draws.items()):
        names[name], log_p = eval(text, names)(place, name in program.moving)  # noqa: S307
        score = score + (0 if name in program.moving else log_p)
    cost = eval(program.cost, names)  # noqa: S307
    return cost, cost + stop(cost) * score


def in_torch(program):
    import torch

    D, tensor = torch.distributions, partial(torch.as_tensor, dtype=torch.float64)

    def family(make, start=0):
        def draw(law, _, moves):
            x = law.rsample() if moves else law.sample()
            return x.double() + start, law.log_prob(x)

        return lambda *args, **options: partial(draw, make(*args, **options, validate_args=False))

    names = {name: family(getattr(D, name)) for name in ("Bernoulli", "Binomial", "Poisson", "Normal", "LogNormal")}
    names |= {name: family(getattr(D, name)) for name in ("Uniform", "Exponential", "Gamma", "Beta", "Laplace")}
    names |= {
        "Gumbel": family(D.Gumbel),
        "Categorical": family(
            lambda logits, **more: D.Categorical(logits=torch.stack(list(map(tensor, logits))), **more)
        ),
        "Geometric": family(lambda p, start, **more: D.Geometric(p, **more), start=1),
        "sigmoid": torch.sigmoid,
        "relu": torch.relu,
        "max": lambda x, c: x.clamp(min=c),
        "step": lambda x: (x > 0).double(),
    }
    code = partial(cost_and_loss, program, names, torch.Tensor.detach)

    def gradient(t):
        loss = code(t)[1] + 0 * t
        return torch.autograd.grad(loss, t)[0]

    return code, gradient, (tensor(program.t).requires_grad_(),)


def in_jax(program):
    import jax
    from jax.scipy import stats

    jnp, rnd = jax.numpy, jax.random

    def code(key, t):
        def family(sampler, log_density):
            def draw(args, options, place, moves):
                x = sampler(jax.random.fold_in(key, place), *args, **options) * 1.0
                x = x if moves else jax.lax.stop_gradient(x)
                return x, log_density(x, *args, **options)

            return lambda *args, **options: partial(draw, args, options)

        def shifted(sampler, law):
            return family(lambda k, loc, scale: loc + scale * sampler(k), law.logpdf)

        names = {
            "Bernoulli": family(rnd.bernoulli, stats.bernoulli.logpmf),
            "Binomial": family(rnd.binomial, lambda x, n, p: x * jnp.log(p) + (n - x) * jnp.log1p(-p)),
            "Categorical": family(
                lambda k, logits: rnd.categorical(k, jnp.array(logits)),
                lambda x, logits: jax.nn.log_softmax(jnp.array(logits))[x.astype(int)],
            ),
            "Poisson": family(rnd.poisson, stats.poisson.logpmf),
            "Geometric": family(lambda k, p, start: rnd.geometric(k, p), lambda x, p, start: stats.geom.logpmf(x, p)),
            "Normal": shifted(rnd.normal, stats.norm),
            "Laplace": shifted(rnd.laplace, stats.laplace),
            "Gumbel": shifted(rnd.gumbel, stats.gumbel_r),
            "LogNormal": family(
                lambda k, m, s: jnp.exp(m) * rnd.lognormal(k, s), lambda x, m, s: stats.norm.logpdf(jnp.log(x), m, s)
            ),
            "Uniform": family(lambda k, a, b: rnd.uniform(k, minval=a, maxval=b), lambda x, a, b: -jnp.log(b - a)),
            "Exponential": family(lambda k, rate: rnd.exponential(k) / rate, lambda x, rate: jnp.log(rate) - rate * x),
            "Gamma": family(
                lambda k, a, rate: rnd.gamma(k, a) / rate, lambda x, a, rate: stats.gamma.logpdf(x, a, scale=1 / rate)
            ),
            "Beta": family(rnd.beta, stats.beta.logpdf),
            "sigmoid": jax.nn.sigmoid,
            "relu": jax.nn.relu,
            "max": jnp.maximum,
            "step": lambda x: (x > 0) * 1.0,
        }
        return cost_and_loss(program, names, jax.lax.stop_gradient, t)

    return code, jax.grad(lambda key, t: code(key, t)[1], argnums=1), (jax.random.key(0), program.t)


def by_replay(program, library):
    """The mean and the variance of the gradient, and for finitely many paths the true gradient too."""
    with_truth = len(program.draws) == 3
    if library == "jax":
        with pytest.importorskip("jax", reason="JAX comes with the extra 'peers'").enable_x64():
            return replayed(*in_jax(program), with_truth)
    pytest.importorskip("torch", reason="PyTorch comes with the extra 'peers'")
    return replayed(*in_torch(program), with_truth)


def replayed(code, gradient, inputs, with_truth):
    if with_truth:
        found = gradcheck(lambda *x: code(*x)[0], inputs, loss=lambda *x: code(*x)[1], raise_exception=False)
        values = [found.mean[0], found.variance, found.gradient[0]]
    else:
        found = moments(gradient, inputs)
        values = [found.mean[0], found.covariance[0][0]]
    return [float(value) for value in values], found.exact


@pytest.mark.slow
@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("seed", [2, 5, 8])
def test_the_replay_agrees_with_the_engine(seed, library):
    program = random_program(seed)
    found, exact = by_replay(program, library)
    assert exact and found == pytest.approx(by_engine(program)[: len(found)], rel=1e-6, abs=1e-7)


def outcomes(seed):
    program = random_program(seed)
    try:
        expected = by_engine(program)
    except sg.SymgradError as refusal:
        yield "left out", f"{program}: {refusal}"
        return
    for library in ("torch", "jax"):
        try:
            found, exact = by_replay(program, library)
        except (sg.SymgradError, AssertionError) as refusal:
            yield f"refused in {library}", f"{program}: {refusal}"
            continue
        is_right = found == pytest.approx(expected[: len(found)], rel=1e-6, abs=1e-7)
        outcome = "sampled" if not exact else "right" if is_right else "wrong"
        yield f"{outcome} in {library}", f"{program}: {found} for {expected}"


if __name__ == "__main__":
    count, first = map(int, sys.argv[1:])
    counts = Counter()
    for seed in range(first, first + count):
        for outcome, line in outcomes(seed):
            counts[outcome] += 1
            if not outcome.startswith("right"):
                sys.stdout.write(f"{outcome}, seed {seed}: {line}\n")
    sys.stdout.write(", ".join(f"{n} {outcome}" for outcome, n in sorted(counts.items())) + "\n")
