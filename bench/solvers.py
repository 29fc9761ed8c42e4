"""Time our convex solvers beside scikit-learn's fastest for each objective, to the same accuracy.

Each side runs at its loosest tolerance that brings its scores within 1e-4 of the optimum's range. A peer that does not
get there in its time is shown with the accuracy that it reached. The exit status is 1 if we are slower anywhere.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, LinearSVC

Array = NDArray[Any]
PROGRAM = Path(__file__).parents[1] / "target/release/examples/fit"
ACCURACY, PATIENCE = 1e-4, 8
TOLERANCES = [10.0**-power for power in range(2, 11)]


def ours(x: Array, y: Array, loss: str, strengths: list[list[float]], **changes: Any) -> dict[str, Any]:
    classes = int(y.max()) + 1 if y.dtype.kind == "i" else None
    request = {"targets": y.tolist(), "weights": [], "classes": classes, "loss": loss, "strengths": strengths}
    request |= {"outputs": classes if classes and classes > 2 else 1, "intercept": "free", "gamma": None}
    with tempfile.NamedTemporaryFile() as file:
        np.ascontiguousarray(x, "<f8").tofile(file.name)
        request |= {"features": file.name, "tolerance": 1e-10, "repeats": 1} | changes
        answer: dict[str, Any] = json.loads(subprocess.check_output(PROGRAM, input=json.dumps(request).encode()))
    return answer


def scores(model: Any, x: Array) -> Array:
    return np.ravel(model.decision_function(x) if hasattr(model, "decision_function") else model.predict(x))


def distance(found: Any, truth: Any, outputs: int = 1) -> float:
    """Where there are several outputs, a shift of all of them counts for nothing, as under softmax."""
    gap = (np.ravel(found) - np.ravel(truth)).reshape(-1, outputs)
    return float(np.abs(gap - (gap.mean(axis=1, keepdims=True) if outputs > 1 else 0)).max() / np.ptp(truth))


@dataclass
class Case:
    name: str
    x: Array
    y: Array
    loss: str
    strengths: list[list[float]]
    peers: dict[str, Callable[[float], Any]]
    changes: dict[str, Any] = field(default_factory=dict)


def cases() -> Iterator[Case]:
    random = np.random.default_rng(2027)
    many = {"max_iter": 100_000}

    def logistic(solvers: str, **options: Any) -> dict[str, Callable[[float], Any]]:
        def build(solver: str) -> Callable[[float], Any]:
            scaling = {"intercept_scaling": 100} if solver == "liblinear" else {}
            return lambda tol: LogisticRegression(solver=solver, tol=tol, max_iter=500, **scaling, **options)

        return {solver: build(solver) for solver in solvers.split()}

    def of_size(rows: int, width: int) -> Iterator[Case]:
        x = random.normal(size=(rows, width)) + random.normal(size=(rows, 3)) @ random.normal(size=(3, width)) / 2
        signal = x @ (random.normal(size=(width, 5)) * (random.random((width, 1)) < 0.5)) / np.sqrt(width)
        noisy = signal + random.normal(size=signal.shape) / 2
        y, two, size = noisy[:, 0], (noisy[:, 0] > 0) * 1, f"{rows:,} x {width}"
        yield Case(f"ridge, {size}", x, y, "squared", [[0, 10]], {"cholesky": lambda _: Ridge(10)})
        for name, kind, strengths in [
            ("lasso", Lasso, [0.01 * rows, 0]),
            ("elastic net", ElasticNet, [0.005 * rows] * 2),
        ]:
            peers: dict[str, Callable[[float], Any]] = {
                f"precompute={gram}": lambda tol, kind=kind, gram=gram: kind(0.01, tol=tol, precompute=gram, **many)  # type: ignore[misc]
                for gram in (False, True)
            }
            yield Case(f"{name}, {size}", x, y, "squared", [strengths], peers)
        smooth = logistic("lbfgs newton-cholesky newton-cg")
        yield Case(f"L2 logistic, {size}", x, two, "logistic", [[0, 1]], smooth)
        yield Case(f"softmax, {size}", x, noisy.argmax(axis=1), "softmax", [[0, 1]], smooth)
        sparse, scaled = logistic("liblinear", C=0.1, l1_ratio=1), {"intercept": {"penalised": 100}}
        yield Case(f"L1 logistic, {size}", x, two, "logistic", [[10, 0]], sparse, scaled)
        bias = {"intercept": {"penalised": 1}}
        squared: dict[str, Callable[[float], Any]] = {"primal": lambda tol: LinearSVC(C=0.1, tol=tol, dual=False)}
        yield Case(f"squared hinge, {size}", x, two, "squared-hinge", [[0, 10]], squared, bias)
        hinge: dict[str, Callable[[float], Any]] = {"dual": lambda tol: LinearSVC(C=0.1, loss="hinge", tol=tol, **many)}
        yield Case(f"hinge, {size}", x, two, "hinge", [[0, 10]], hinge, bias)
        grid = [10.0**power for power in range(-3, 4)]
        search: dict[str, Callable[[float], Any]] = {
            "GridSearchCV": lambda _: GridSearchCV(Ridge(), {"alpha": grid}, scoring="neg_mean_squared_error")
        }
        yield Case(f"ridge over 7 values and 5 folds, {size}", x, y, "squared", [[0, value] for value in grid], search)
        x, y, two, gamma, size = x[:2000], y[:2000], two[:2000], 1 / width, f"{min(rows, 2000):,} x {width}"
        machine: dict[str, Callable[[float], Any]] = {"libsvm": lambda tol: SVC(C=10, gamma=gamma, tol=tol)}
        yield Case(f"RBF SVM, {size}", x, two, "hinge", [[0, 0.1]], machine, {"gamma": gamma})
        ridge: dict[str, Callable[[float], Any]] = {
            "cholesky": lambda _: KernelRidge(alpha=1, kernel="rbf", gamma=gamma)
        }
        yield Case(f"kernel ridge, {size}", x, y, "squared", [[0, 1]], ridge, {"gamma": gamma, "intercept": "absent"})

    for rows, width in [(400, 10), (50_000, 20), (5_000, 400)]:
        yield from of_size(rows, width)


def peer_time(case: Case, build: Callable[[float], Any], off: Callable[[Any], float]) -> tuple[bool, float, float]:
    def timed(tolerance: float) -> tuple[float, float]:
        model, start = build(tolerance), time.perf_counter()
        model.fit(case.x, case.y)
        return time.perf_counter() - start, off(scores(model, case.x))

    for tolerance in TOLERANCES:
        seconds, gap = timed(tolerance)
        if gap <= ACCURACY or seconds > PATIENCE:
            break
    return gap > ACCURACY, min([seconds] + [timed(tolerance)[0] for _ in range(2 * (seconds < 1))]), gap


def compare(case: Case) -> bool:
    def fit(**changes: Any) -> dict[str, Any]:
        return ours(case.x, case.y, case.loss, case.strengths, **case.changes, **changes)

    truth = fit()["scores"]

    def off(found: Any) -> float:
        # Other folds may choose another strength.
        return 0 if len(case.strengths) > 1 else distance(found, truth, len(truth) // len(case.y))

    tolerance = next(tolerance for tolerance in TOLERANCES if off(fit(tolerance=tolerance)["scores"]) <= ACCURACY)
    own = fit(tolerance=tolerance, repeats=3)["seconds"]
    (missed, seconds, gap), name = min((peer_time(case, build, off), name) for name, build in case.peers.items())
    note = f", still {gap:.0e} off" if missed else ""
    print(
        f"{case.name:<48} {1e3 * own:>8.1f} ms {1e3 * seconds:>8.1f} ms {seconds / own:>6.1f}x  {name}{note}",
        flush=True,
    )
    return bool(own <= seconds)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(0 if all([compare(case) for case in cases() if "".join(sys.argv[1:]) in case.name]) else 1)
