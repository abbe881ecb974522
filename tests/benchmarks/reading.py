"""Times the reading of a clean file of a million rows, beside numpy.loadtxt in the same run.

python tests/benchmarks/reading.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from symgrad._data.table import Table


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main():
    values = np.random.default_rng(0).standard_normal((1_000_000, 2))
    print("| Cells | numpy.loadtxt | To floats | Ratio | To exact decimals | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for spelling in ("%.6f", "%.17g"):
            np.savetxt(path, values, spelling, ",", header="a,y", comments="")
            peer = seconds(lambda: np.loadtxt(path, delimiter=",", skiprows=1))
            floats = seconds(lambda: [column.floats() for column in Table.open(path, "y").columns([0, 1])])
            exact = seconds(lambda: [column.numerators for column in Table.open(path, "y").columns([0, 1])])
            ours = " | ".join(f"{taken:.2f} s | {taken / peer:.1f}" for taken in (floats, exact))
            print(f"| `{spelling}` | {peer:.2f} s | {ours} |")


if __name__ == "__main__":
    main()
