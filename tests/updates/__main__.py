"""The long run: python -m tests.updates 100 SEED. Each chain that is wrong, refused or short of digits is printed."""

import argparse
import sys
import time
from collections import Counter

import numpy as np

import symgrad as sg

from .cases import numbered_chain
from .long_runs import judge

parser = argparse.ArgumentParser(prog="python -m tests.updates", description="Random updates against long runs.")
parser.add_argument("chains", type=int)
parser.add_argument("seed", type=int)
parser.add_argument("--first", type=int, default=0, help="the number of the first chain, to repeat or share a run")
options = parser.parse_args()

counts, all_gaps = Counter(dict.fromkeys(("right", "right to under 6 digits", "refused", "wrong"), 0)), []
for number in range(options.first, options.first + options.chains):
    case = numbered_chain(options.seed, number)
    with sg.time_limit(600):
        outcome, seen, digits, gaps = judge(case)
    if outcome == "right" and digits < 6:
        outcome, seen = "right to under 6 digits", f"It has {digits:.1f}."
    counts[outcome] += 1
    all_gaps += [] if gaps is None else list(gaps)
    if outcome != "right":
        print(f"{number} {outcome}: {case}. {seen}", flush=True)
print(f"{options.chains} chains:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
print(f"The gaps have a root mean square of {np.sqrt(np.mean(np.square(all_gaps))):.2f} standard errors")
print(f"{time.process_time() / options.chains:.2f} s of processor time for each")
sys.exit(counts["wrong"] > 0)
