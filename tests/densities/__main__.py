"""The long run: python -m tests.densities 2000 SEED. Each density that is wrong or refused is printed."""

import argparse
import sys
import time
from collections import Counter

from .cases import numbered_case
from .comparison import judge

parser = argparse.ArgumentParser(prog="python -m tests.densities", description="Random posteriors against a grid.")
parser.add_argument("densities", type=int)
parser.add_argument("seed", type=int)
parser.add_argument("--first", type=int, default=0, help="the number of the first density, to repeat or share a run")
parser.add_argument("--every", type=int, default=25, help="one density in so many also goes to the gradient side")
options = parser.parse_args()

counts = Counter(dict.fromkeys(("right", "right twice", "refused", "wrong"), 0))
for number in range(options.first, options.first + options.densities):
    case = numbered_case(options.seed, number)
    outcome, seen = judge(case, with_gradient_side=number % options.every == 0)
    counts[outcome] += 1
    if outcome in ("refused", "wrong"):
        rows = f" and {case.likelihood} on {case.rows}" if case.rows else ""
        print(f"{number} {outcome}: {case.text}{rows} at temperature {case.temperature}. {seen}", flush=True)
print(f"{options.densities} densities:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
print(f"{time.process_time() / options.densities:.2f} s of processor time for each")
sys.exit(counts["wrong"] > 0)
