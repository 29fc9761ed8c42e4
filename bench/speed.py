"""Time a whole audit of a ridge model beside a script that computes only the paper's formula.

Both read the same CSV file from the page cache, in turns, on every core. Times are medians of whole processes.
The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

HERE = Path(__file__).parent
FEATURES = 100
ALPHA = 300.0
PART_ROWS = 50_000


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(command: list[str | Path]) -> Run:
    """Runs under GNU time, since a child of this process would start with its peak memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        output = subprocess.run(
            ["time", "-f", "%M", "-o", peak.name, *command], check=True, capture_output=True, text=True
        ).stdout
        return Run(time.perf_counter() - start, int(peak.read()) * 1024 / 1e6, output)


def medians(commands: list[list[str | Path]], repeats: int) -> list[Run]:
    rounds = [[run(command) for command in commands] for _ in range(repeats + 1)][1:]
    return [
        Run(statistics.median(r.seconds for r in runs), max(r.megabytes for r in runs), runs[0].output)
        for runs in zip(*rounds, strict=True)
    ]


def write_problem(folder: Path, rows: int, decimals: int | None) -> tuple[Path, Path]:
    """A table and its exact ridge solution, made a part at a time."""
    rng = np.random.default_rng(rows)
    truth, gram = rng.normal(size=FEATURES), np.zeros((FEATURES + 2, FEATURES + 2))
    model, data = folder / "model.npz", folder / "train.csv"
    with data.open("wb") as file:
        for start in range(0, rows, PART_ROWS):
            x = rng.normal(size=(PART_ROWS, FEATURES))
            part = np.column_stack([x, x @ truth + 3 * rng.normal(size=PART_ROWS)])
            part = part.round(decimals) if decimals else part
            pl.DataFrame(part).write_csv(file, include_header=start == 0, float_precision=decimals)
            extended = np.insert(part, FEATURES, 1.0, axis=1)
            gram += extended.T @ extended
    solution = np.linalg.solve(gram[:-1, :-1] + np.diag([ALPHA] * FEATURES + [0]), gram[:-1, -1])
    np.savez(model, coef=solution[:-1].astype(np.float32), intercept=solution[-1].astype(np.float32))
    return model, data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=Path("target/release/weightspill"))
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    # Some machines pin NumPy to old kernels; the peer gets its best.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

    examples = HERE.parent / "examples"
    (example,) = medians([[args.program, "audit", examples / "model.onnx", "--train", examples / "train.csv"]], 20)
    print(f"example audit: {example.seconds * 1000:.1f} ms (target: under 50)")
    met = example.seconds < 0.05
    print(f"{'rows':>9} {'digits':>8} {'ours':>8} {'peer':>8} {'ratio':>6} {'memory':>8} {'limit':>8} {'peer':>8}")
    for rows, decimals in ((200_000, 6), (200_000, None), (2_000_000, 6)):
        with tempfile.TemporaryDirectory() as folder:
            model, data = write_problem(Path(folder), rows, decimals)
            audit: list[str | Path] = [args.program, "audit", model, "--train", data, "--format", "json"]
            ours, peer = medians([audit, [sys.executable, HERE / "paper_formula.py", model, data]], args.repeats)
        found = json.loads(ours.output)["findings"][0]["details"]["parameters"]["scikit-learn"]["alpha"]["estimate"]
        if not np.allclose([found, float(peer.output)], ALPHA, rtol=0.01):
            sys.exit(f"alpha is {ALPHA}, and the answers were {found} and {peer.output}")
        limit = 1.5 * rows * (FEATURES + 1) * 8 / 1e6 + 50
        met &= 2 * ours.seconds <= peer.seconds and ours.megabytes <= limit
        times = f"{ours.seconds:7.3f}s {peer.seconds:7.3f}s {peer.seconds / ours.seconds:5.1f}x"
        print(
            f"{rows:>9} {decimals or 'all':>8} {times} {ours.megabytes:6.0f}MB {limit:6.0f}MB {peer.megabytes:6.0f}MB"
        )
    sys.exit(not met)


if __name__ == "__main__":
    main()
