"""The long run: python -m tests.twin 5000 SEED. Each fault is printed as a call that can be pasted."""

import argparse
import sys
import time
from collections import Counter

from .judging import FAULTS, OUTCOMES, judge, numbered_case

parser = argparse.ArgumentParser(prog="python -m tests.twin", description="Random programs against the oracle.")
parser.add_argument("programs", type=int)
parser.add_argument("seed", type=int)
parser.add_argument("--first", type=int, default=0, help="the number of the first program, to repeat or share a run")
parser.add_argument("--seconds", type=float, default=10, help="the processor time that one program may take")
parser.add_argument("--refusals", action="store_true", help="print refusals and timeouts too")
options = parser.parse_args()

counts = Counter(dict.fromkeys(OUTCOMES, 0))
for number in range(options.first, options.first + options.programs):
    verdicts = judge(numbered_case(options.seed, number), options.seconds)
    counts.update(verdict.outcome for verdict in verdicts)
    for outcome in (*FAULTS, "refused", "timed out") if options.refusals else FAULTS:
        if first := next((verdict for verdict in verdicts if verdict.outcome == outcome), None):
            print(f"{first}  # program {number}", flush=True)
print(f"Answers about {options.programs} programs:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
print(f"{time.process_time() / options.programs:.2f} s of processor time for each program")
sys.exit(any(counts[outcome] for outcome in FAULTS))
