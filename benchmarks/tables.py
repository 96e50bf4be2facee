"""Time read_table against np.loadtxt on a million rows: python benchmarks/tables.py"""

import re
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np

from mlsurrogate import read_table

ROWS, COLUMNS, REPEATS = 1_000_000, 6, 3

seconds = partial(timeit, timer=time.process_time, number=1)


def main() -> None:
    values = np.random.default_rng(0).normal(size=(ROWS // 100, COLUMNS))
    header = ",".join(f"x{j}" for j in range(COLUMNS)) + "\n"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "runs.csv"
        readers = [partial(read_table, path), partial(np.loadtxt, path, delimiter=",", skiprows=1)]
        for digits in (17, 6):
            rows = "".join(",".join(f"{value:.{digits}g}" for value in row) + "\n" for row in values) * 100
            path.write_text(header + rows)
            # Taking turns spreads any other load on the machine over both.
            ours, theirs = np.min([[seconds(read) for read in readers] for _ in range(REPEATS)], axis=0)
            print(f"clean, {digits} digits: {ours:.2f} s, np.loadtxt {theirs:.2f} s, ratio {ours / theirs:.2f}")
        for name, text in [
            ("an empty cell in the last row", header + rows + "1," * (COLUMNS - 1)),
            ("an empty cell in every twentieth row", header + re.sub(r"((?:.*\n){19}).*?,(.*\n)", r"\1,\2", rows)),
            ("a column of labels", "state," + header + re.sub(r"(?m)^(?=.)", "stable,", rows)),
            ("semicolons and decimal commas", (header + rows).replace(",", ";").replace(".", ",")),
        ]:
            path.write_text(text)
            print(f"{name}, {digits} digits: {seconds(readers[0]):.2f} s")


if __name__ == "__main__":
    main()
