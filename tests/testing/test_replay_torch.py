"""`gradcheck` on PyTorch and Pyro: losses as they are found in practice, each also with a slip."""

import math
import runpy

import pytest

import symgrad as sg
from symgrad.testing import gradcheck, moments

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    """Imported here, since that alone takes seconds."""
    torch = pytest.importorskip("torch", reason="torch is not installed; it comes with the extra 'peers'")
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(before)


def losses(torch, slip):
    """For each name, an objective of one parameter and its surrogate."""
    D = torch.distributions
    rewards, old = torch.tensor([1, 0.25, -0.5]), D.Categorical(torch.tensor([0.2, 0.3, 0.5]))

    def policy(t):
        return D.Categorical(logits=t * torch.tensor([1, 0, -2.0]))

    def reward(t):
        return rewards[policy(t).sample()]

    def baseline(t):
        a = policy(t).sample()
        value = t**2 if slip else (t**2).detach()
        return (rewards[a] - value) * policy(t).log_prob(a)

    def leave_one_out(t):
        a = policy(t).sample((3,))
        return ((rewards[a] - rewards[a].mean()) * policy(t).log_prob(a)).sum() / (3 if slip else 2)

    def off_policy(t):
        ratio = (policy(t).log_prob(a := old.sample()) - old.log_prob(a)).exp()
        return (ratio.clamp(0.8, 1.2) if slip else ratio) * rewards[a]

    def entropy_bonus(t):
        log_p = policy(t).log_prob(a := policy(t).sample())
        return rewards[a] * log_p - (log_p if slip else log_p.detach() * log_p)

    def kl_penalty(t):
        log_ratio = policy(t).log_prob(a := policy(t).sample()) - old.log_prob(a)
        return (-log_ratio).exp() - 1 + log_ratio if slip else log_ratio**2 / 2

    def episode(t):
        first = policy(t).sample()
        second = (then := policy(t + first)).sample()
        return rewards[first], rewards[second], policy(t).log_prob(first), then.log_prob(second)

    def reward_to_go(t):
        r0, r1, log_p0, log_p1 = episode(t)
        return (r0 if slip else r0 + r1) * log_p0 + r1 * log_p1

    def dice(t):
        log_p = policy(t).log_prob(a := policy(t).sample())
        return (log_p - log_p.detach()).exp() * rewards[a] * (t.detach() if slip else t)

    def elbo(t):
        z = D.Normal(0, t).rsample()
        return -((z - 1) ** 2) + z**2 / (2 * t**2) + t.log()

    def sticking_the_landing(t):
        z = D.Normal(0, t).rsample()
        return -((z - 1) ** 2) - D.Normal(0, t.detach()).log_prob(z.detach() if slip else z)

    def importance_bound(t, correct=False):
        z = policy(t).sample((2,))
        log_q = policy(t).log_prob(z)
        bound = (rewards[z] - log_q).logsumexp(0)
        return bound + correct * bound.detach() * log_q.sum()

    def coin(t):
        p = t.sigmoid()
        return (torch.bernoulli(p.detach()) + p - p.detach() - 0.2) ** 2

    def coin_by_score(t):
        b = torch.bernoulli(t.sigmoid().detach())
        return (b - 0.2) ** 2 * D.Bernoulli(logits=t).log_prob(b)

    return {
        "baseline": (reward, baseline),
        "leave one out": (reward, leave_one_out),
        "off policy": (reward, off_policy),
        "entropy bonus": (lambda t: reward(t) + policy(t).entropy(), entropy_bonus),
        "KL penalty": (lambda t: D.kl_divergence(policy(t), old), kl_penalty),
        "reward to go": (lambda t: sum(episode(t)[:2]), reward_to_go),
        "DiCE": (lambda t: t * reward(t), dice),
        "sticking the landing": (elbo, sticking_the_landing),
        "importance bound": (importance_bound, lambda t: importance_bound(t, correct=not slip)),
        "straight through": (coin, coin if slip else coin_by_score),
    }


@pytest.mark.parametrize("slip", [False, True])
def test_ten_losses_get_the_right_verdict(torch, slip):
    t, cases = torch.tensor(0.4, requires_grad=True), losses(torch, slip)
    found = {name: gradcheck(f, (t,), loss=loss, raise_exception=False) for name, (f, loss) in cases.items()}
    assert {name: (each.passed, each.exact) for name, each in found.items()} == dict.fromkeys(cases, (not slip, True))


def test_each_random_operation_has_its_mean(torch):
    D = torch.distributions
    cases = {
        "randint": (lambda: torch.randint(2, 5, (2,)).sum(), 6),
        "randint_like": (lambda: torch.randint_like(torch.ones(1), 4), 1.5),
        "random_": (lambda: torch.empty(1).random_(4), 1.5),
        "randperm": (lambda: torch.randperm(4)[:2].prod(), 11 / 6),
        "bernoulli_": (lambda: torch.empty(2).bernoulli_(torch.tensor([0.1, 0.2])).sum(), 0.3),
        "multinomial": (lambda: torch.multinomial(torch.tensor([1.0, 2, 3]), 2)[1], 1.1),
        "geometric_": (lambda: torch.empty(()).geometric_(0.25), 4),
        "dropout": (lambda: torch.nn.functional.dropout(torch.ones(2), 0.25).sum() ** 2, 4 + 2 / 3),
        "inference": (torch.inference_mode()(lambda: torch.nn.Dropout(0.25)(torch.ones(2)).sum() ** 2), 4 + 2 / 3),
        "native_dropout": (lambda: torch.native_dropout(torch.ones(2), 0.25, True)[0].sum() ** 2, 4 + 2 / 3),
        "uniform_": (lambda: torch.empty(1).uniform_(2, 4), 3),
        "log_normal_": (lambda: torch.empty(()).log_normal_(0, 0.5), math.exp(0.125)),
        "exponential_": (lambda: torch.empty(()).exponential_(4), 0.25),
        "cauchy_": (lambda: torch.empty(()).cauchy_(1, 2) < 3, 0.75),
        "Beta": (D.Beta(2.0, 3.0).sample, 0.4),
        "Gamma": (D.Gamma(2.0, 4.0).sample, 0.5),
    }
    found = {name: float(moments(code, ()).mean[0]) for name, (code, _) in cases.items()}
    assert found == pytest.approx({name: mean for name, (_, mean) in cases.items()}, rel=1e-9)


def test_a_sample_in_place_of_rsample_is_named(torch):
    with pytest.raises(AssertionError, match=r"rsample\(\) was meant"):
        gradcheck(lambda m: torch.distributions.Normal(m, 1).sample() * m, (torch.tensor(0.5, requires_grad=True),))


def test_a_rewound_generator_repeats_its_draws_and_a_seeded_one_is_refused(torch):
    def twice():
        with torch.random.fork_rng():
            first = torch.randn(())
        return first * torch.randn(())

    assert float(moments(twice, ()).mean[0]) == pytest.approx(1)
    with pytest.raises(sg.InputError, match="seeds"):
        moments(lambda: torch.randn((), generator=torch.Generator().manual_seed(0)), ())
    with pytest.raises(sg.InputError, match="rrelu"):
        moments(lambda: torch.nn.functional.rrelu(torch.ones(1), training=True), ())


@pytest.mark.parametrize("breaks", [False, True])
def test_a_float32_module_and_the_generators_are_left_as_they_were(torch, breaks):
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1)).float()
    own, rows = torch.Generator().manual_seed(1), torch.tensor([[1.0], [2], [4]]).float()
    net[0].weight.data.fill_(1)
    net[0].bias.grad = torch.ones(1).float()

    def state():
        tensors = [*net.state_dict().values(), net[0].bias.grad, own.get_state(), torch.get_rng_state()]
        return [tensor.tolist() for tensor in tensors], net[0].weight.grad

    def cost(net):
        return net(rows)[torch.randint(2, (), generator=own)].square().sum() * {False: 1}[breaks]

    before = state()
    if breaks:
        with pytest.raises(KeyError):
            gradcheck(cost, (net,))
    else:
        assert gradcheck(cost, (net,)).names[0] == "inputs[0].0.weight[0, 0]"
    assert state() == before


def test_pyros_elbo_runs_unchanged(torch):
    pyro = pytest.importorskip("pyro", reason="pyro is not installed; it comes with the extra 'peers'")

    def model(t):
        z = pyro.sample("z", pyro.distributions.Bernoulli(0.5))
        pyro.sample("y", pyro.distributions.Normal(z, 1.0), obs=torch.tensor(2.0))

    def guide(t):
        pyro.sample("z", pyro.distributions.Bernoulli(logits=t))

    t, elbo = torch.tensor(0.3, requires_grad=True), pyro.infer.Trace_ELBO()
    found = gradcheck(lambda t: elbo.differentiable_loss(model, guide, t), (t,))
    assert float(found.mean[0]) == pytest.approx((0.3 - 1.5) / (2 + 2 * math.cosh(0.3)), rel=1e-9)


def test_pyros_store_is_left_as_it_was(torch):
    pyro = pytest.importorskip("pyro", reason="pyro is not installed; it comes with the extra 'peers'")

    def cost(*_):
        scale = pyro.param("scale", torch.tensor(2.0), constraint=pyro.distributions.constraints.positive)
        return scale * torch.randint(3, ())

    with pyro.get_param_store().scope():
        store = pyro.get_param_store()
        assert float(moments(cost, ()).mean[0]) == pytest.approx(2) and not store.keys()
        cost()
        with pytest.raises(sg.InputError, match="unconstrained"):
            gradcheck(cost, (store["scale"],))
        assert float(gradcheck(cost, (store["scale"].unconstrained(),)).mean[0]) == pytest.approx(2)


def test_a_module_in_a_closure_is_left_as_it_was(torch):
    net = torch.nn.BatchNorm1d(1)
    net.bias.grad = torch.ones(1)

    def code():
        net(torch.tensor([[1.0], [2]]))[torch.randint(2, ())].sum().backward()
        return 0

    moments(code, ())
    assert (net.running_mean.item(), net.bias.grad.item(), net.weight.grad) == (0, 1, None)


def test_a_tensor_that_was_computed_before_the_call_is_named(torch):
    t = torch.tensor(0.3, requires_grad=True)
    scale = t.exp()
    with pytest.raises(sg.InputError, match=r"computed from inputs\[0\] before the call"):
        gradcheck(lambda t: t + scale * torch.randint(3, ()), (t,))
    assert float(gradcheck(lambda scale: scale * torch.randint(3, ()), (scale,)).mean[0]) == pytest.approx(1)


def test_a_step_in_float32_sets_the_rounding(torch):
    t = torch.tensor(0.3, requires_grad=True)
    found = gradcheck(lambda t: (t + torch.randn(())).float().sin().double(), (t,))
    assert float(found.mean[0]) == pytest.approx(math.cos(0.3) * math.exp(-0.5), rel=1e-5) and found.points < 1000


def test_geometric_counts_are_summed_over(torch):
    sample = torch.distributions.Geometric.sample
    found = moments(lambda p: torch.distributions.Geometric(p).sample(), (torch.tensor([0.9, 0.8]),))
    assert found.exact and [float(value) for value in found.mean] == pytest.approx([1 / 9, 1 / 4], rel=1e-6)
    assert float(found.covariance[1][1]) == pytest.approx(0.2 / 0.8**2, rel=1e-6)
    assert torch.distributions.Geometric.sample is sample


def test_a_hard_gumbel_softmax_is_biased_against_its_categorical_law(torch):
    F, original = torch.nn.functional, torch.nn.functional.gumbel_softmax
    logits, rewards = torch.tensor([0.2, -0.4, 0.1, 1], requires_grad=True), torch.tensor([1.0, 0, 3, -1])

    def cost(logits):
        return (rewards @ F.gumbel_softmax(logits[:, None], tau=2, hard=True, dim=0)).square().sum()

    found = gradcheck(cost, (logits,), raise_exception=False)
    (gradient,) = torch.autograd.grad(logits.softmax(0) @ rewards**2, logits)
    assert not found.passed and [float(value) for value in found.gradient] == pytest.approx(gradient.tolist(), rel=1e-7)
    assert F.gumbel_softmax is original


def test_a_rate_that_overflows_far_from_the_point_hides_no_bias(torch):
    with pytest.raises(AssertionError, match="no score term"):
        gradcheck(lambda t: torch.poisson(t.exp()), (torch.tensor(0.3, dtype=torch.float32, requires_grad=True),))


def test_a_hard_gumbel_softmax_may_have_a_temperature_for_each_row(torch):
    logits, rewards = torch.tensor([[0.2, -0.4], [0.1, 1]], requires_grad=True), torch.tensor([1.0, 3])

    def reward(logits):
        return (torch.nn.functional.gumbel_softmax(logits, torch.tensor([[0.5], [2]]), hard=True) @ rewards).sum()

    assert gradcheck(reward, (logits,), loss=lambda logits: (logits.softmax(1) @ rewards).sum()).exact


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from a loader that never started
@pytest.mark.parametrize("has_generator", [False, True])
def test_a_data_loader_shuffles_by_the_tape(has_generator, torch):
    rows, generator = torch.tensor([1.0, -2, 4]), torch.Generator().manual_seed(1)
    state = generator.get_state()

    def batch_means(**options):
        loader = torch.utils.data.DataLoader(rows, 2, True, generator=generator if has_generator else None, **options)
        return next(iter(loader)).mean(), next(iter(loader)).mean()

    found = moments(batch_means, ())
    assert found.exact and [float(x) for x in found.mean] == pytest.approx([1, 1], rel=1e-6)
    assert [float(x) for x in found.covariance[0]] == pytest.approx([(1.5**2 + 1.5**2) / 3, 0], abs=1e-6)
    assert torch.equal(generator.get_state(), state)
    with pytest.raises(sg.InputError, match="num_workers=0"):
        moments(lambda: batch_means(num_workers=1), ())


def test_a_hard_gumbel_softmax_that_was_imported_by_name_is_a_choice_too(torch, tmp_path):
    (path := tmp_path / "policy.py").write_text(
        "from torch.nn.functional import gumbel_softmax\nreward = lambda logits: gumbel_softmax(logits, hard=True)[0]"
    )
    reward = runpy.run_path(str(path))["reward"]
    found = gradcheck(reward, (torch.zeros(5, requires_grad=True),), loss=lambda logits: logits.softmax(0)[0])
    assert found.exact and float(found.gradient[0]) == pytest.approx(0.2 * 0.8, rel=1e-7)
    assert reward.__globals__["gumbel_softmax"] is torch.nn.functional.gumbel_softmax


@pytest.mark.parametrize("factor", [1, 0.9])
def test_a_large_offset_that_the_baseline_cancels_is_judged_at_its_rounding(factor, torch):
    rewards, layer = torch.tensor([1.1, 0.23, 0.07]).float(), torch.nn.Linear(1, 3).float()
    torch.nn.init.zeros_(layer.weight), torch.nn.init.zeros_(layer.bias)

    def policy(layer):
        return torch.distributions.Categorical(logits=layer(rewards[:1]))

    def loss(layer):
        arms = policy(layer).sample((2,))
        returns = rewards[arms] + 1e5
        return factor * ((returns - returns.mean()) * policy(layer).log_prob(arms)).sum()

    found = gradcheck(lambda layer: rewards[policy(layer).sample()], (layer,), loss=loss, raise_exception=False)
    assert found.passed == (factor == 1) and layer.weight.dtype == torch.float32


@pytest.mark.parametrize(("offset", "lead", "passes"), [(1e6, 3, True), (1e5, 6, True), (1e9, 0, False)])
def test_rounding_on_rare_paths_is_allowed_for_until_no_digit_is_left(offset, lead, passes, torch):
    rewards, policy = torch.tensor([1.1, 0.23, 0.07]).float(), torch.distributions.Categorical

    def loss(logits):
        arms = policy(logits=logits).sample((2,))
        returns = rewards[arms] + offset
        return ((returns - returns.mean()) * policy(logits=logits).log_prob(arms)).sum()

    inputs = (torch.tensor([lead, 0, -1.0]).float().requires_grad_(),)
    found = gradcheck(lambda logits: rewards[policy(logits=logits).sample()], inputs, loss=loss, raise_exception=False)
    assert found.passed == passes and ("no bias in float64" in str(found)) != passes
