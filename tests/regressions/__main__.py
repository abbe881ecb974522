"""The long run: python -m tests.regressions 100 SEED. Each model is printed with its outcome."""

import argparse
import sys
import time
from collections import Counter

from .cases import numbered_case
from .comparison import judge

parser = argparse.ArgumentParser(prog="python -m tests.regressions", description="Advice followed on random models.")
parser.add_argument("models", type=int)
parser.add_argument("seed", type=int)
parser.add_argument("--first", type=int, default=0, help="the number of the first model, to repeat or share a run")
options = parser.parse_args()

counts = Counter(dict.fromkeys(("holds", "refused", "not judged", "wrong"), 0))
for number in range(options.first, options.first + options.models):
    case, start = numbered_case(options.seed, number), time.process_time()
    outcome, seen = judge(case)
    counts[outcome] += 1
    print(f"{number} {outcome} in {time.process_time() - start:.1f} s: {case}. {seen}", flush=True)
print(f"{options.models} models:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
print(f"{time.process_time() / options.models:.2f} s of processor time for each")
sys.exit(counts["wrong"] > 0)
