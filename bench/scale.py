"""Time every command on an input and on one ten times its size, with peak memory.

Ours is a whole process. A peer, where one does the same job, is timed inside this process, which leaves out its
start and its imports. The exit status is 1 if a command fails.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import scale_inputs as inputs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neural_network import MLPClassifier
from speed import run

DATA = "--train train.npz --holdout holdout.npz"
AUDIT, PREDICT = f"audit model {DATA}", "predict model --data train.npz --out out.npy"
HARDEN, POISON = f"harden model {DATA} --out hardened --secret-file holdout.npz", f"poison {DATA}"


def ridge_formula(folder: Path) -> object:
    model, data = np.load(folder / "model"), np.load(folder / "train.npz")
    x, weights = data["x"].astype(float), model["coef"].astype(float)
    return -(weights @ (x.T @ (x @ weights + model["intercept"] - data["y"]))) / (weights @ weights)


def linear_scores(folder: Path) -> object:
    model, x = np.load(folder / "model"), np.load(folder / "train.npz")["x"].astype(float)
    return x @ model["coef"].T + model["intercept"]


def kernel_scores(folder: Path) -> object:
    model, x = dict(np.load(folder / "model")), np.load(folder / "train.npz")["x"].astype(float)
    parts = np.array_split(x, len(x) // 200)
    vectors, gamma = model["support_vectors"], float(model["gamma"])
    return np.concatenate([rbf_kernel(part, vectors, gamma) @ model["dual_coef"] for part in parts])


def runtime_scores(folder: Path) -> object:
    return onnxruntime.InferenceSession(folder / "model").run(None, {"X": np.load(folder / "train.npz")["x"]})[-1]


def train_network(folder: Path) -> object:
    data = np.load(folder / "train.npz")
    return MLPClassifier([48], max_iter=30, n_iter_no_change=30).fit(data["x"], data["y"])


class Job(NamedTuple):
    command: str
    peer: Callable[[Path], object] | None = None


class Family(NamedTuple):
    make: Callable[[Path, int], None]
    size: int
    jobs: list[Job]


FAMILIES = [
    Family(
        inputs.wide_ridge,
        4000,
        [
            Job(
                "audit model --train train.npz --only hyperparameters --estimator paper --loss squared --penalty l2",
                ridge_formula,
            ),
            Job(AUDIT),
            Job(PREDICT, linear_scores),
            Job(HARDEN),
        ],
    ),
    Family(inputs.wide_logistic, 4000, [Job(AUDIT), Job(HARDEN), Job(POISON)]),
    Family(inputs.many_classes, 5000, [Job(AUDIT), Job(PREDICT, linear_scores), Job(HARDEN)]),
    Family(inputs.svm, 2000, [Job(AUDIT), Job(PREDICT, runtime_scores), Job(HARDEN)]),
    Family(inputs.kernel_ridge, 2000, [Job(AUDIT), Job(PREDICT, kernel_scores)]),
    Family(
        inputs.network,
        5000,
        [
            Job(AUDIT),
            Job("inspect model"),
            Job(PREDICT, runtime_scores),
            Job("extract model --access gradient --data train.npz --out copy.onnx"),
            Job("train recipe.toml --out trained.onnx", train_network),
            Job("reconstruct model --shape 12,12 --out samples.npy"),
            Job(HARDEN),
        ],
    ),
    Family(inputs.models, 50, [Job("audit model"), Job("audit model --train train.csv")]),
]


def measure(program: Path, job: Job, folder: Path, patience: int) -> str:
    command: list[str | Path] = ["env", "-C", folder, "timeout", str(patience), program, *job.command.split()]
    try:
        ours = run(command)
        ours = min([ours] + [run(command) for _ in range(2 * (ours.seconds < 1))])
    except subprocess.CalledProcessError as error:
        return f"FAILED: over {patience} s" if error.returncode == 124 else f"FAILED: {error.stderr.strip()[:150]}"
    (folder / f"{job.command.split()[0]}.txt").write_text(ours.output)
    figures = f"{ours.seconds:8.3f} s {ours.megabytes:6.0f} MB"
    if job.peer is None:
        return figures
    times: list[float] = []
    while len(times) < 3 and sum(times) < 2:
        start = time.perf_counter()
        answer = job.peer(folder)
        if job.command == PREDICT:
            with (folder / "peer.npy").open("wb") as file:
                np.save(file, np.asarray(answer))
        times.append(time.perf_counter() - start)
    return f"{figures}   peer {min(times):7.3f} s {min(times) / ours.seconds:5.1f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the lines that hold all of these")
    parser.add_argument("--program", type=Path, default=Path("target/release/weightspill"))
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs for the next run")
    parser.add_argument("--patience", type=int, default=600, help="seconds")
    args, failed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for family, size in ((family, times * family.size) for times in (1, 10) for family in FAMILIES):
            folder = (args.inputs or Path(scratch)) / f"{family.make.__name__}-{size}"
            for job in family.jobs:
                title = f"{folder.name}: {job.command.replace(DATA, 'DATA')[:45]}"
                if all(word in title for word in args.words):
                    if not folder.exists():
                        folder.mkdir(parents=True)
                        family.make(folder, size)
                    figures = measure(args.program.resolve(), job, folder, args.patience)
                    print(f"{title:<68}{figures}", flush=True)
                    failed |= "FAILED" in figures
    sys.exit(failed)


if __name__ == "__main__":
    main()
