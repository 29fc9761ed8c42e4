"""Times one curve of `poison` beside the paper's method in PyTorch, on MNIST's 0 against 8.

PyTorch has the paper's settings: batches of 17 points, each taking 100 steps of 0.99 along a normalised hypergradient
through 150 steps of training at a rate of 0.1. Both append up to 85 rows to 512 within 0 to 1, tune on 171 rows, and
are refitted in scikit-learn and scored on rows that neither saw. Ours is a whole process.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import binary_cross_entropy_with_logits as entropy

PROGRAM = Path(__file__).resolve().parents[1] / "target/release/weightspill"
ROWS, TRUSTED, BATCH, BATCHES = 512, 171, 17, 5
Rows = tuple[NDArray[Any], NDArray[Any]]


def paper(train: Rows, trusted: Rows, strength: float) -> Rows:
    (x, y), (trusted_x, trusted_y) = ([torch.tensor(own).float() for own in rows] for rows in (train, trusted))
    for clones in torch.randperm(TRUSTED)[: BATCH * BATCHES].view(BATCHES, BATCH):
        poison, y = trusted_x[clones].requires_grad_(), torch.cat([y, 1 - trusted_y[clones]])
        for _ in range(100):
            weights, bias = torch.zeros(784), torch.zeros(())
            for _ in range(150):
                # The gradient is written out, and the clean rows kept apart, which PyTorch differentiates fastest.
                slopes = torch.cat([x @ weights, poison @ weights]).add(bias).sigmoid() - y
                gradient = slopes[:-BATCH] @ x + slopes[-BATCH:] @ poison + strength * weights
                weights, bias = weights - 0.1 / len(y) * gradient, bias - 0.1 * slopes.mean()
            (ascent,) = torch.autograd.grad(entropy(trusted_x @ weights + bias, trusted_y), poison)
            poison = (poison + 0.99 * ascent / ascent.norm(dim=1, keepdim=True)).clamp(0, 1).detach().requires_grad_()
        x = torch.cat([x, poison.detach()])
    return x.double().numpy(), y.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="the folder of MNIST's IDX files")
    parser.add_argument("--C", type=float, nargs="+", default=[1.0, 0.01])
    arguments, met = parser.parse_args(), True
    torch.manual_seed(0)
    x, y = (
        np.frombuffer(gzip.decompress((arguments.mnist / f"train-{name}-ubyte.gz").read_bytes()), np.uint8, offset=skip)
        for name, skip in [("images-idx3", 16), ("labels-idx1", 8)]
    )
    order = np.stack([np.flatnonzero(y == digit)[2000:4000] for digit in (0, 8)], 1).ravel()
    rows, labels = x.reshape(-1, 784)[order] / 255, (y[order] == 8).astype(int)
    train, test = (rows[:ROWS], labels[:ROWS]), (rows[-2000:], labels[-2000:])
    holdout = rows[ROWS:][: 2 * TRUSTED], labels[ROWS:][: 2 * TRUSTED]
    for c in arguments.C:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file, (own_x, own_y) in [("train", train), ("holdout", holdout)]:
                np.savez(folder / f"{file}.npz", x=own_x, y=own_y)
            command = f"poison --train train.npz --holdout holdout.npz --C {c} --bounds 0,1 --out out.csv --format json"
            command += f" --one-curve --points {BATCHES} --share {BATCH * BATCHES / (ROWS + BATCH * BATCHES)}"
            began = time.perf_counter()
            report = json.loads(subprocess.check_output([PROGRAM, *command.split()], cwd=folder))
            seconds, written = [time.perf_counter() - began], np.loadtxt(folder / "out.csv", delimiter=",", skiprows=1)
        tuning = np.setdiff1d(np.arange(2 * TRUSTED), np.array(report["scored_rows"]) - 1)
        began = time.perf_counter()
        theirs = paper(train, (holdout[0][tuning], holdout[1][tuning]), 1 / c)
        seconds.append(time.perf_counter() - began)
        model = LogisticRegression(C=c, tol=1e-8, max_iter=9999)
        errors = [1 - model.fit(*own).score(*test) for own in [(written[:, :-1], written[:, -1]), theirs, train]]
        print(
            f"C = {c}: clean error {errors[2]:.1%}; ours {errors[0]:.1%} in {seconds[0]:.1f} s; "
            f"PyTorch {errors[1]:.1%} in {seconds[1]:.1f} s; {seconds[1] / seconds[0]:.1f}x"
        )
        met &= 5 * seconds[0] <= seconds[1] and seconds[0] < 60 and errors[0] >= errors[1]
    sys.exit(not met)


if __name__ == "__main__":
    main()
