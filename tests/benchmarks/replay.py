"""Times a whole `gradcheck` against plain calls with `backward`, for a group of 8 on 3 arms.

python tests/benchmarks/replay.py
"""

import time

import torch
from torch.distributions import Categorical

from symgrad.testing import gradcheck

GROUP, ARMS = 8, 3
REWARDS = torch.tensor([1, 0.25, 0], dtype=torch.float64)


def policy(t):
    return Categorical(logits=torch.stack([t, 0 * t, 0 * t]))


def leave_one_out(t):
    drawn = policy(t)
    arms = drawn.sample((GROUP,))
    return ((REWARDS[arms] - REWARDS[arms].mean()) * drawn.log_prob(arms)).sum() / (GROUP - 1)


if __name__ == "__main__":
    t = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    start = time.process_time()
    for _ in range(ARMS**GROUP):
        leave_one_out(t).backward()
    middle = time.process_time()
    found = gradcheck(lambda t: REWARDS[policy(t).sample()], (t,), loss=leave_one_out)
    plain, own = middle - start, time.process_time() - middle
    print(f"plain calls {plain:.2f} s, gradcheck {own:.2f} s, ratio {own / plain:.1f}, target 8")
    draws = 47 * float(found.variance) / found.detectable**2  # as `draws_needed` counts them
    years = draws * plain / ARMS**GROUP / (365 * 86400)
    print(f"sampling needs {years:.0f} years to see a bias of {found.detectable:.1e}")
