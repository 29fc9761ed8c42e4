"""Train seeded scikit-learn models with known hyperparameters, as cases for `accuracy.py`.

Solvers run at their defaults, converged or not, since that is what people ship. A third of the linear models are
rounded, and `--class-weights` gives every classifier unequal classes and weights for them.
"""

from __future__ import annotations

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn import datasets, linear_model, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Array = NDArray[Any]
Rng = np.random.Generator


class Algorithm(NamedTuple):
    loss: str
    penalty: str
    classes: int  # zero for regression
    build: Callable[..., Any]


def logistic(solver: str, l1_ratio: float) -> Callable[..., Any]:
    return lambda **truth: linear_model.LogisticRegression(solver=solver, l1_ratio=l1_ratio, random_state=0, **truth)


ALGORITHMS = [
    Algorithm("squared", "l2", 0, linear_model.Ridge),
    Algorithm("squared", "l1", 0, linear_model.Lasso),
    Algorithm("squared", "elastic-net", 0, linear_model.ElasticNet),
    Algorithm("squared", "l2", 2, linear_model.RidgeClassifier),
    Algorithm("logistic", "l2", 2, logistic("lbfgs", 0)),
    Algorithm("logistic", "l2", 2, logistic("liblinear", 0)),
    Algorithm("logistic", "l1", 2, logistic("liblinear", 1)),
    Algorithm("logistic", "l2", 3, logistic("lbfgs", 0)),
    Algorithm("logistic", "l1", 3, logistic("saga", 1)),
    Algorithm("hinge", "l2", 2, lambda **truth: svm.LinearSVC(loss="hinge", random_state=0, **truth)),
    Algorithm("squared-hinge", "l2", 2, svm.LinearSVC),
    Algorithm("squared-hinge", "l2", 3, svm.LinearSVC),
    Algorithm("hinge", "l2", 2, svm.SVC),
]
STORAGE = ["int8", "int8", "int8", "decimals-1", "decimals-2", "decimals-3"]


def draw_rows(rng: Rng, classes: int, unequal: bool) -> tuple[Array, Array]:
    """Shuffled rows of a bundled data set or a synthetic one."""
    seed, features = int(rng.integers(2**31)), int(rng.integers(4, 30))
    if rng.random() < 0.4:
        names = ["diabetes"] if classes == 0 else ["wine", "digits"] + ["breast_cancer"] * (classes == 2)
        x, y = getattr(datasets, f"load_{rng.choice(names)}")(return_X_y=True)
        kept = np.isin(y, rng.permutation(np.unique(y))[:classes]) if classes else slice(None)
        x, y = x[kept], y[kept]
    else:
        shape = {"n_samples": int(rng.integers(300, 1500)), "n_features": features, "random_state": seed}
        if classes == 0:
            x, y = datasets.make_regression(**shape, n_informative=features * 2 // 3, noise=rng.uniform(30, 150))
            y = y / 50 + 2
        else:
            x, y = datasets.make_classification(
                **shape, n_informative=max(features * 2 // 3, 3), n_redundant=0, n_classes=classes, flip_y=0.05
            )
        x = (
            x + 0.3 * x @ rng.normal(size=(features, features)) / features**0.5 + rng.normal(size=features)
        ) * rng.lognormal(0, 0.5, features)
    order = rng.permutation(len(y))
    if unequal and classes:
        order = order[(y[order] != y.max()) | (rng.random(len(y)) < rng.uniform(0.25, 0.7))]
    six_digits = np.vectorize(lambda value: float(f"{value:.6g}"))
    return six_digits(x[order]), y[order] if classes else six_digits(y[order])


def draw_truth(rng: Rng, algorithm: Algorithm, x: Array, y: Array) -> dict[str, float]:
    def between(low: float, high: float) -> float:
        return float(f"{low * (high / low) ** rng.random():.4g}")

    if algorithm.loss != "squared":
        return {"C": between(0.01, 100)}
    if algorithm.penalty == "l2":
        return {"alpha": between(0.01, 1000)}
    emptying = np.abs((y - y.mean()) @ x).max() / len(y)
    ratio = {"l1_ratio": round(rng.uniform(0.1, 0.9), 2)} if algorithm.penalty == "elastic-net" else {}
    return {"alpha": between(emptying / 1000, emptying / 3), **ratio}


def round_weights(model: Any, storage: str) -> None:
    if storage == "int8":
        step = np.abs(model.coef_).max() / 127
        model.coef_ = np.round(model.coef_ / step) * step
    elif storage != "f32":
        model.coef_, model.intercept_ = (
            np.round(values, int(storage[-1])) for values in (model.coef_, model.intercept_)
        )


def write_case(folder: Path, rng: Rng, algorithm: Algorithm, class_weights: bool) -> bool:
    """False where the model came out with too few weights to say anything."""
    x, y = draw_rows(rng, algorithm.classes, class_weights)
    count = len(y) // 2
    scaler = [StandardScaler()] if rng.random() < 0.5 else []
    truth = draw_truth(rng, algorithm, scaler[0].fit_transform(x[:count]) if scaler else x[:count], y[:count])
    model = algorithm.build(**truth)
    if class_weights:
        model.class_weight = "balanced" if rng.random() < 0.8 else {y.max(): float(rng.integers(2, 8))}
    pipeline = make_pipeline(*scaler, model).fit(x[:count], y[:count])
    is_kernel = isinstance(model, svm.SVC)
    storage = str(rng.choice(STORAGE)) if rng.random() < 1 / 3 and not is_kernel and model.coef_.any() else "f32"
    round_weights(model, storage)
    if not is_kernel and np.count_nonzero(model.coef_) < len(truth):
        return False
    folder.mkdir(parents=True, exist_ok=True)
    options = {id(model): {"nocl": False}} if isinstance(model, svm.LinearSVC | linear_model.RidgeClassifier) else None
    (folder / "model.onnx").write_bytes(
        to_onnx(pipeline, x[:1].astype(np.float32), options=options).SerializeToString()
    )
    header = ",".join([*(f"x{column}" for column in range(x.shape[1])), "target"])
    parts = {
        "train": slice(count),
        "more": slice(round(count * rng.uniform(1.1, 1.25))),
        "other": slice(count, 2 * count),
    }
    for name, part in parts.items():
        np.savetxt(folder / f"{name}.csv", np.column_stack([x, y])[part], "%.6g", ",", header=header, comments="")
    record = {"loss": algorithm.loss, "penalty": algorithm.penalty, "kernel": "rbf" if is_kernel else None}
    (folder / "truth.json").write_text(json.dumps({**record, "storage": storage, "parameters": truth}))
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=650)
    parser.add_argument("--class-weights", action="store_true")
    args = parser.parse_args()
    algorithms = [algorithm for algorithm in ALGORITHMS if algorithm.classes or not args.class_weights]
    warnings.simplefilter("ignore")
    for index in range(args.count):
        algorithm, rng = algorithms[index % len(algorithms)], np.random.default_rng([args.seed, index])
        folder = args.out / f"{index:04}-{algorithm.loss}-{algorithm.penalty}-{algorithm.classes}"
        while not write_case(folder, rng, algorithm, args.class_weights):
            pass


if __name__ == "__main__":
    main()
