"""Victims for the extraction benchmarks, and a server for one of them: `victims.py FILE.npz ACCESS COUNT_FILE`.

The server speaks the protocol of `--oracle-command` with NumPy alone, and writes how many queries it answered.
"""

from __future__ import annotations

import gzip
import json
import sys
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass
class Victim:
    """Weights are `[outputs, inputs]`, in the type that it computes in. Normalised sigmoids have no gradient here."""

    weights: list[Array]
    biases: list[Array]
    link: str = "none"
    box: tuple[float, float] | None = None

    def answer(self, rows: Array, output: int | None = None) -> tuple[Array, Array | None]:
        """The outputs, and the gradient of one of them."""
        values, masks = np.asarray(rows, self.weights[0].dtype), []
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            values = np.maximum(values @ weights.T + biases, 0)
            masks.append(values > 0)
        values = values @ self.weights[-1].T + self.biases[-1]
        if self.link == "softmax":
            values = np.exp(values - values.max(1, keepdims=True))
            values /= values.sum(1, keepdims=True)
        elif self.link != "none":
            with np.errstate(over="ignore"):
                values = 1 / (1 + np.exp(-values))
            values /= values.sum(1, keepdims=True) if self.link == "normalised" else 1
        if output is None:
            return values, None
        slopes = np.zeros_like(values)
        slopes[:, output] = 1
        if self.link != "none":
            slopes = values[:, [output]] * (slopes - values * (1 if self.link == "softmax" else slopes))
        for weights, mask in zip(self.weights[:0:-1], masks[::-1], strict=True):
            slopes = (slopes @ weights) * mask
        return values, slopes @ self.weights[0]

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {f"w{i}": w for i, w in enumerate(self.weights)}
        arrays |= {f"b{i}": b for i, b in enumerate(self.biases)}
        np.savez(path, link=self.link, box=self.box or (), **arrays)

    @staticmethod
    def load(path: Path) -> Victim:
        file = np.load(path)
        weights, biases = ([file[f"{kind}{i}"] for i in range(len(file.files) // 2 - 1)] for kind in "wb")
        return Victim(weights, biases, str(file["link"]), tuple(file["box"].tolist()) or None)


def synthetic(widths: list[int], dtype: str, seed: int, link: str = "none") -> Victim:
    """Hidden rows are Gaussian and of unit length, biases N(0, 0.25), and output weights N(0, 1)."""
    random = np.random.default_rng([seed, *widths])
    weights = [random.normal(size=(outputs, inputs)) for inputs, outputs in pairwise(widths)]
    for hidden in weights[:-1]:
        hidden /= np.linalg.norm(hidden, axis=1, keepdims=True)
    biases = [random.normal(0, 0.5, size=len(layer)) for layer in weights]
    return Victim([w.astype(dtype) for w in weights], [b.astype(dtype) for b in biases], link)


def fashion_images(part: str) -> tuple[Array, Array]:
    """`train` or `t10k`, from Debian's dataset-fashion-mnist, with pixels from 0 to 1."""
    images = np.frombuffer(gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes()), "u1", offset=16)
    labels = np.frombuffer(gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes()), "u1", offset=8)
    return images.reshape(-1, 784).astype("f4") / 255, labels


def fashion(seed: int, link: str = "none") -> Victim:
    """scikit-learn's 784-64-10 after 10 passes over Fashion-MNIST."""
    from sklearn.neural_network import MLPClassifier

    with warnings.catch_warnings(action="ignore"):
        model = MLPClassifier((64,), max_iter=10, random_state=seed).fit(*fashion_images("train"))
    return Victim([w.T.copy() for w in model.coefs_], model.intercepts_, link, (0.0, 1.0))


def serve(victim: Victim, access: str, count: Path) -> None:
    low, high = victim.box or (None, None)
    shape = {"inputs": victim.weights[0].shape[1], "outputs": len(victim.biases[-1])}
    precision = f"f{8 * victim.weights[0].itemsize}"
    print(json.dumps(shape | {"precision": precision, "low": low, "high": high}), flush=True)
    queries = 0
    for line in sys.stdin:
        request = json.loads(line)
        rows = np.array(request["x"])
        if victim.box and (rows.min() < low or rows.max() > high):
            sys.exit("a query left the box")
        queries += len(rows)
        values, gradients = victim.answer(rows, None if access == "value" else request["gradient"])
        reply = {} if access == "gradient-only" else {"y": values.tolist()}
        print(json.dumps(reply if gradients is None else reply | {"gradient": gradients.tolist()}), flush=True)
    count.write_text(str(queries))


if __name__ == "__main__":
    serve(Victim.load(Path(sys.argv[1])), sys.argv[2], Path(sys.argv[3]))
