"""Models and data of awkward shapes for `scale.py`, each at any size. Nothing in the program was tuned on them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

Array = NDArray[Any]
HELD_OUT = 2000


def rows(count: int, width: int, classes: int = 0) -> tuple[Array, Array]:
    """Correlated features, and noisy targets or classes. The last `HELD_OUT` rows are not for training."""
    random = np.random.default_rng([2029, count, width])
    x = random.standard_normal((count + HELD_OUT, width), np.float32)
    x += random.standard_normal((len(x), 3), np.float32) @ random.standard_normal((3, width), np.float32) / 3
    y = x @ random.normal(size=(width, max(classes, 1))) / np.sqrt(width)
    y += random.normal(size=y.shape) / 3
    return x, y.argmax(axis=1) if classes else y[:, 0]


def save(folder: Path, x: Array, y: Array) -> tuple[Array, Array]:
    np.savez(folder / "holdout.npz", x=x[-HELD_OUT:], y=y[-HELD_OUT:])
    np.savez(folder / "train.npz", x=x[:-HELD_OUT], y=y[:-HELD_OUT])
    return x[:-HELD_OUT].astype(float), y[:-HELD_OUT]


def linear(folder: Path, model: Any, x: Array, y: Array) -> None:
    model.fit(*save(folder, x, y))
    np.savez(folder / "model", coef=np.float32(model.coef_), intercept=np.float32(model.intercept_))
    (folder / "model.npz").rename(folder / "model")


def export(path: Path, model: Any, x: Array) -> None:
    path.write_bytes(
        to_onnx(
            model, np.float32(x[:1]), options=None if isinstance(model, SVC) else {"zipmap": False}
        ).SerializeToString()
    )


def wide_ridge(folder: Path, count: int) -> None:
    linear(folder, Ridge(300), *rows(count, 2000))


def wide_logistic(folder: Path, count: int) -> None:
    linear(folder, LogisticRegression(C=0.01, tol=1e-8, max_iter=1000), *rows(count, 2000, 2))


def many_classes(folder: Path, count: int) -> None:
    linear(folder, LogisticRegression(C=0.05, tol=1e-8, max_iter=1000), *rows(count, 50, 100))


def svm(folder: Path, count: int) -> None:
    x, y = save(folder, *rows(count, 20, 2))
    export(folder / "model", SVC(C=2, gamma=0.05, tol=1e-5).fit(x, y), x)


def kernel_ridge(folder: Path, count: int) -> None:
    """The coefficients are drawn, and the targets are those for which they are the solution at alpha = 3."""
    x, noise = rows(count, 20)
    dual = np.random.default_rng(count).normal(size=count) / 10
    y = np.concatenate([rbf_kernel(part, x[:count].astype(float), 0.05) @ dual for part in np.array_split(x, 20)])
    x, _ = save(folder, x, y + np.concatenate([3 * dual, noise[count:] / 10]))
    np.savez(folder / "model", dual_coef=dual, support_vectors=x, kernel="rbf", gamma=0.05)
    (folder / "model.npz").rename(folder / "model")


def network(folder: Path, count: int) -> None:
    x, y = save(folder, *rows(count, 144, 4))
    export(folder / "model", MLPClassifier([48], alpha=1, max_iter=30, random_state=0).fit(x, y), x)
    recipe = 'data = {train = "train.npz", holdout = "holdout.npz"}\nmodel = {architecture = "mlp", hidden = [48]}\n'
    (folder / "recipe.toml").write_text(recipe + 'training = {optimiser = "adam", epochs = 30, batch = 200}\n')


def models(folder: Path, count: int) -> None:
    x, y = save(folder, *rows(5000, 30, 2))
    pl.DataFrame(np.column_stack([x, y])).write_csv(folder / "train.csv")
    (folder / "model").mkdir()
    for index, strength in enumerate(np.geomspace(0.001, 1, count)):
        export(folder / f"model/{index}.onnx", LogisticRegression(C=strength, tol=1e-8).fit(x, y), x)
