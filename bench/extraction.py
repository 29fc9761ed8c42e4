"""Measure `extract` on seeded victims, each behind a NumPy oracle that counts its queries.

`--verify 0` leaves only the attack's own checks, which are counted. onnxruntime runs the copy, and the error is the
largest difference on fresh inputs over the output range. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import victims


@dataclass(frozen=True)
class Row:
    widths: str
    dtype: str
    access: str
    count: int
    error: float
    # None where there is no target, and the figures are only reported.
    queries: float | None
    link: str = "none"
    fashion: bool = False

    @property
    def name(self) -> str:
        kinds = [self.widths, self.dtype, self.access, self.link, "fashion" if self.fashion else "none"]
        return " ".join(kind for kind in kinds if kind != "none")


ROWS = [
    Row("64-32-1", "float64", "gradient", 100, 1e-8, 3 * 32 + 40),
    Row("784-128-1", "float64", "gradient", 100, 1e-8, 3 * 128 + 40),
    Row("64-32-1", "float32", "gradient", 100, 1e-4, 4 * 32 + 40),
    Row("784-128-1", "float32", "gradient", 100, 1e-4, 4 * 128 + 40),
    Row("784-128-1", "float64", "gradient-only", 100, 1e-8, 3 * 128 + 100),
    Row("784-128-1", "float64", "value", 10, 1e-6, 1.1 * (785 * 128 + 129)),
    Row("64-32-10", "float32", "gradient", 100, 1e-3, 1000, link="softmax"),
    Row("80-40-20-1", "float64", "gradient", 100, 1e-8, 1000),
    Row("784-64-10", "float32", "gradient", 10, 1e-4, 1500, fashion=True),
    Row("784-64-10", "float32", "gradient", 10, 1e-3, None, link="softmax", fashion=True),
    Row("16-8-1", "float32", "value", 100, 1e-4, None),
    Row("64-32-1", "float32", "value", 40, 1e-4, None),
    Row("64-32-10", "float32", "value", 10, 1e-3, None, link="softmax"),
    Row("80-40-20-1", "float32", "gradient", 40, 1e-4, None),
]


class Result(NamedTuple):
    queries: int
    error: float
    exact: bool
    seconds: float


def measure(program: Path, cache: Path, row: Row, seed: int) -> Result:
    widths = [int(width) for width in row.widths.split("-")]
    if row.fashion:
        trained = cache / f"{seed}.npz"
        if not trained.exists():
            victims.fashion(seed).save(trained)
        victim, rows = victims.Victim.load(trained), victims.fashion_images("t10k")[0]
        victim.link = row.link
    else:
        victim = victims.synthetic(widths, row.dtype, seed, row.link)
        rows = np.random.default_rng(seed).normal(size=(10_000, widths[0])).astype(row.dtype)
    with tempfile.TemporaryDirectory() as name:
        saved, count, copy = (Path(name) / file for file in ("victim.npz", "count", "copy.onnx"))
        victim.save(saved)
        oracle = shlex.join([sys.executable, victims.__file__, str(saved), row.access, str(count)])
        flags = ["--access", row.access, "--seed", str(seed), "--verify", "0", "--format", "json"]
        command: list[str | Path] = [program, "extract", "--oracle-command", oracle, "--out", copy, *flags]
        start = time.perf_counter()
        report = json.loads(subprocess.check_output(command))
        seconds, queries = time.perf_counter() - start, int(count.read_text())
        copied = onnxruntime.InferenceSession(copy).run(None, {"input": rows})[0]
    if queries != report["queries"]:
        sys.exit(f"{row.name}: the oracle counted {queries} queries, and the report {report['queries']}")
    truth = victim.answer(rows)[0]
    differences = copied - truth
    if row.access == "gradient-only":
        differences -= np.median(differences, axis=0)
    return Result(queries, float(np.abs(differences).max() / np.ptp(truth)), report["exact"], seconds)


def summarise(row: Row, results: list[Result]) -> bool:
    queries, errors = [result.queries for result in results], np.array([result.error for result in results])
    close, exact = int((errors <= row.error).sum()), sum(result.exact for result in results)
    wrong = sum(result.exact and not result.error <= row.error for result in results)
    met = not wrong and (row.queries is None or (np.median(queries) <= row.queries and close >= 0.95 * len(results)))
    print(
        f"{row.name:<44} queries {np.median(queries):>7.0f} (most {max(queries)}, limit {row.queries or 0:.0f})  "
        f"error {np.median(errors):.0e} (worst {errors.max():.0e})  within {row.error:.0e}: {close}/{len(results)}  "
        f"called exact {exact}, wrongly {wrong}  {'' if met else 'MISSED'}",
        flush=True,
    )
    return bool(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=Path("target/release/weightspill"))
    parser.add_argument("--seed", type=int, default=2027, help="the first victim's")
    parser.add_argument("--only", default="", help="the rows whose name holds this")
    parser.add_argument("--cache", type=Path, help="where to keep the trained networks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        run = partial(measure, arguments.program.resolve(), arguments.cache or Path(folder))
        met = [
            summarise(row, list(pool.map(partial(run, row), range(arguments.seed, arguments.seed + row.count))))
            for row in ROWS
            if arguments.only in row.name
        ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
