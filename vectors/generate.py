"""Write golden.json. Run it with the versions in requirements.txt.

Each model is trained to convergence by scikit-learn or SciPy at a chosen strength, and that strength is the expected
answer. Strengths are [l1, l2] in `sum(loss) + l1 |w|_1 + l2 / 2 |w|^2`.
"""

from __future__ import annotations

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from sklearn import datasets
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.class_weight import compute_class_weight

Array = NDArray[Any]
Json = dict[str, Any]

SCHEMA = 1
TIGHT = {"tol": 1e-12, "max_iter": 1_000_000}
PENALISED = {"penalised": 1.0}
RBF = {"name": "rbf", "gamma": 0.7}

# Small enough for a microcontroller: 24 rows of 4 features.
_diabetes, _iris = datasets.load_diabetes(), datasets.load_iris()
X, Y = scale(_diabetes.data[:24, [0, 2, 3, 8]]).round(2), (_diabetes.target[:24] / 50).round(2)
X3, Y3 = scale(_iris.data[::6][:24]).round(2), _iris.target[::6][:24]
Y2 = (Y > 2.9).astype(int)
SIGN = 2 * Y2 - 1
N = len(X)
# A kernel's matrix must fit too.
XK, YK, YK2, SIGNK = X[:12], Y[:12], Y2[:12], SIGN[:12]
GRAM = pairwise_kernels(XK, metric="rbf", gamma=RBF["gamma"])


def vector(name: str, source: str, kind: str, **fields: Any) -> Json:
    return {"name": name, "source": source, "test": {"kind": kind, **fields}}


def trained(objective: str, parameters: Array, x: Array, y: Array, intercept: Any, **extra: Any) -> Json:
    loss, penalty, features = objective.split()
    outputs = 3 if y is Y3 else 1
    return {
        "objective": {"loss": loss, "penalty": penalty, "features": features},
        "intercept": intercept,
        "parameters": np.ravel(parameters).tolist(),
        "widths": [x.shape[1], outputs],
        "features": x.ravel().tolist(),
        "classifies": y.dtype.kind == "i",
        "targets": y.tolist(),
        **extra,
    }


def linear(objective: str, model: Any, x: Array, y: Array, intercept: Any = "free", **extra: Any) -> Json:
    model.fit(x, y, **({"sample_weight": extra["weights"]} if "weights" in extra else {}))
    weights = np.atleast_2d(model.coef_)
    parameters = np.column_stack([weights, np.broadcast_to(model.intercept_, len(weights))])
    return trained(f"{objective} linear", parameters, x, y, intercept, **extra)


def dual(objective: str, coefficients: Array, y: Array, kernel: Json = RBF) -> Json:
    return trained(objective, np.append(coefficients, 0), XK, y, "absent", kernel=kernel)


def through_kernel(model: Any) -> Array:
    """Dual coefficients from a linear model that is trained on a square root of the kernel matrix."""
    root = np.linalg.cholesky(GRAM)
    return np.linalg.solve(root.T, model.fit(root, YK2).coef_[0])


def network(loss: str, model: Any, x: Array, y: Array) -> Json:
    model.set_params(
        hidden_layer_sizes=[3], activation="logistic", solver="lbfgs", random_state=0, max_fun=10**6, **TIGHT
    ).fit(x, y)
    layers = [np.column_stack([w.T, b]).ravel() for w, b in zip(model.coefs_, model.intercepts_, strict=True)]
    record = trained(f"{loss} l2 network", np.concatenate(layers), x, y, "free", activations=["sigmoid"])
    return record | {"widths": [x.shape[1], 3, model.n_outputs_]}


def logistic(c: float, solver: str = "newton-cholesky", **options: Any) -> Any:
    return LogisticRegression(C=c, solver=solver, random_state=0, **TIGHT, **options)


def hinge(c: float, **options: Any) -> Any:
    return LinearSVC(C=c, loss="hinge", random_state=0, **TIGHT, **options)


def l1_on_scores(slope: Callable[[float, float], float], targets: Array, strength: float) -> Array:
    """The penalty |K alpha|_1 is one problem a row, in that row's score. Each is solved by finding a root."""

    def score(y: float) -> float:
        side = -np.sign(slope(0, y))
        return float(optimize.brentq(lambda f: slope(f, y) + side * strength, 0, side * 50, xtol=1e-15))

    return np.linalg.solve(GRAM, [score(y) for y in targets])


def exact_models() -> dict[str, tuple[Json, list[float]]]:
    """Converged models of every smooth objective, with their strengths."""
    weights, balanced = (
        (1 + np.arange(N) % 3).tolist(),
        compute_class_weight("balanced", classes=np.arange(2), y=Y2).tolist(),
    )
    squared_hinge = {"random_state": 0, **TIGHT}
    models: dict[str, tuple[Json, list[float]]] = {
        "ridge": (linear("squared l2", Ridge(7), X, Y), [0, 7]),
        "ridge-no-intercept": (linear("squared l2", Ridge(7, fit_intercept=False), X, Y, "absent"), [0, 7]),
        "ridge-sample-weights": (linear("squared l2", Ridge(7), X, Y, weights=weights), [0, 7]),
        "ridge-classifier": (linear("squared l2", RidgeClassifier(5), X3, Y3), [0, 5]),
        "lasso": (linear("squared l1", Lasso(0.1, **TIGHT), X, Y), [0.1 * N, 0]),
        "elastic-net": (
            linear("squared elastic-net", ElasticNet(0.2, l1_ratio=0.25, **TIGHT), X, Y),
            [0.05 * N, 0.15 * N],
        ),
        "logistic-l2": (linear("logistic l2", logistic(0.5), X, Y2), [0, 2]),
        "logistic-l1": (linear("logistic l1", logistic(2, "saga", l1_ratio=1), X, Y2), [0.5, 0]),
        "logistic-balanced": (
            linear("logistic l2", logistic(0.5, class_weight="balanced"), X, Y2, class_weights=balanced),
            [0, 2],
        ),
        "logistic-penalised-intercept": (
            linear("logistic l2", logistic(0.5, "liblinear", intercept_scaling=3), X, Y2, {"penalised": 3}),
            [0, 2],
        ),
        "softmax-l2": (linear("softmax l2", logistic(0.5), X3, Y3), [0, 2]),
        "softmax-l1": (linear("softmax l1", logistic(2, "saga", l1_ratio=1), X3, Y3), [0.5, 0]),
        "svm-squared-hinge": (linear("squared-hinge l2", LinearSVC(C=0.25, **squared_hinge), X, Y2, PENALISED), [0, 4]),
        "svm-one-against-rest": (
            linear("squared-hinge l2", LinearSVC(C=0.25, **squared_hinge), X3, Y3, PENALISED),
            [0, 4],
        ),
        "kernel-logistic-l2": (
            dual("logistic l2 kernel", through_kernel(logistic(2, fit_intercept=False)), YK2),
            [0, 0.5],
        ),
        "kernel-logistic-l1": (
            dual("logistic l1 kernel", l1_on_scores(lambda f, y: float(special.expit(f)) - y, YK2, 0.2), YK2),
            [0.2, 0],
        ),
        "kernel-svm-squared-hinge": (
            dual("squared-hinge l2 kernel", through_kernel(LinearSVC(C=2, fit_intercept=False, **squared_hinge)), YK2),
            [0, 0.5],
        ),
        "kernel-lasso": (
            dual("squared l1 kernel-features", Lasso(0.05, fit_intercept=False, **TIGHT).fit(GRAM, YK).coef_, YK),
            [0.05 * len(XK), 0],
        ),
        "kernel-lasso-on-scores": (dual("squared l1 kernel", l1_on_scores(lambda f, y: f - y, YK, 0.3), YK), [0.3, 0]),
        "network-regression": (network("squared", MLPRegressor(alpha=0.4), X, Y), [0, 0.4]),
        "network-classification": (network("logistic", MLPClassifier(alpha=0.1), X, Y2), [0, 0.1]),
        "network-multiclass": (network("softmax", MLPClassifier(alpha=0.4), X3, Y3), [0, 0.4]),
    }
    kernels: list[Json] = [
        RBF,
        {"name": "laplacian", "gamma": 0.4},
        {"name": "poly", "gamma": 0.2, "coef0": 1, "degree": 3},
    ]
    for kernel in kernels:
        settings = {key: value for key, value in kernel.items() if key != "name"}
        fitted = KernelRidge(alpha=0.3, kernel=kernel["name"], **settings).fit(XK, YK)
        models[f"kernel-ridge-{kernel['name']}"] = (dual("squared l2 kernel", fitted.dual_coef_, YK, kernel), [0, 0.3])
    return models


def rounded(model: Json, decimals: int) -> Json:
    return model | {"parameters": np.round(model["parameters"], decimals).tolist(), "rounding": {"decimals": decimals}}


def closed_forms(models: dict[str, tuple[Json, list[float]]]) -> Iterator[Json]:
    for name, (model, strengths) in models.items():
        direct = model["objective"]["loss"] == "squared" and name.startswith(("ridge", "kernel-ridge"))
        tolerance = 1e-10 if direct else 1e-3 if name.startswith("network") else 1e-6
        yield vector(
            f"closed-form/{name}",
            "the strength it was trained at",
            "closed-form",
            model=model,
            strengths=strengths,
            tolerances=[tolerance, max(tolerance, 1e-4)],
        )

    # The paper's hinge formula drops the rows on the margin, so it does not give the true strength. These models are
    # rounded to move every row off the margin, where f32 and f64 could disagree.
    source = "the paper's formula in NumPy"
    model = rounded(linear("hinge l2", hinge(0.3), X, Y2, PENALISED), 2)
    rows, w = SIGN[:, None] * np.column_stack([X, np.ones(N)]), np.array(model["parameters"])
    estimate = w @ rows[rows @ w < 1].sum(axis=0) / (w @ w)
    yield vector(
        "closed-form/svm-hinge", source, "closed-form", model=model, strengths=[0, estimate], tolerances=[1e-10, 1e-5]
    )
    coefficients = through_kernel(hinge(0.8, fit_intercept=False)).round(2)
    scores = GRAM @ coefficients
    estimate = scores @ GRAM @ (SIGNK * (SIGNK * scores < 1)) / (scores @ scores)
    model = dual("hinge l2 kernel", coefficients, YK2)
    yield vector(
        "closed-form/kernel-svm-hinge",
        source,
        "closed-form",
        model=model,
        strengths=[0, estimate],
        tolerances=[1e-10, 1e-5],
    )


def sensitivities(models: dict[str, tuple[Json, list[float]]]) -> Iterator[Json]:
    """Appendix F's six algorithms. They are rounded, so that the terms which vanish at an optimum are tested too."""
    for name in ("ridge", "lasso", "logistic-l2", "logistic-l1", "kernel-logistic-l2", "kernel-logistic-l1"):
        model = rounded(models[name][0], 2)
        gradient = optimize.approx_fprime(model["parameters"], paper_estimate, 1e-8, model)
        yield vector(
            f"sensitivity/{name}",
            "finite differences of the paper's formula",
            "sensitivity",
            model=model,
            gradient=gradient.tolist(),
            tolerance=1e-4,
        )


def paper_estimate(parameters: Array, model: Json) -> float:
    in_kernel_space, objective = "kernel" in model, model["objective"]
    design, at = GRAM if in_kernel_space else X, np.array(model["parameters"][:-1])
    scores = design @ parameters[:-1] + parameters[-1]
    slopes = (special.expit(scores) if objective["loss"] == "logistic" else scores) - model["targets"]
    a = parameters[:-1] if objective["penalty"] == "l2" else np.sign(design @ at if in_kernel_space else at)
    return float(-(a @ (slopes if in_kernel_space else X.T @ slopes)) / (a @ a))


def intervals(models: dict[str, tuple[Json, list[float]]]) -> Iterator[Json]:
    source = "the strength it was trained at"
    for name in (
        "ridge",
        "lasso",
        "elastic-net",
        "logistic-l2",
        "logistic-l1",
        "logistic-balanced",
        "softmax-l2",
        "svm-squared-hinge",
        "kernel-ridge-rbf",
    ):
        model, strengths = models[name]
        yield vector(
            f"interval/{name}-3-decimals", source, "interval", model=rounded(model, 3), strengths=strengths, within=1.05
        )
    model = linear("logistic l2", LogisticRegression(C=0.5), X, Y2)
    yield vector("interval/logistic-default-tolerance", source, "interval", model=model, strengths=[0, 2], within=1.05)
    model = linear("squared l2", Ridge(60), X, Y)
    model |= {"features": X[2:].ravel().tolist(), "targets": Y[2:].tolist(), "trained_rows": N}
    yield vector("interval/ridge-partial-data", source, "interval", model=model, strengths=[0, 60], within=2)

    for name, other_loss in (
        ("ridge", None),
        ("elastic-net", None),
        ("logistic-l2", "squared-hinge"),
        ("svm-squared-hinge", "logistic"),
    ):
        model = rounded(models[name][0], 5)
        own = model["objective"]
        rivals = [own | {"penalty": penalty} for penalty in ("l1", "l2", "elastic-net") if penalty != own["penalty"]]
        rivals += [own | {"loss": other_loss}] if other_loss else []
        yield vector(
            f"identification/{name}", "the objective it was trained with", "identification", model=model, rivals=rivals
        )


def feasible_sets() -> Iterator[Json]:
    """The ends are where refitting at another strength stops rounding to the same weights, with 1% of slack."""
    trainers: list[tuple[str, float, Array, Callable[[float], Any]]] = [
        ("squared l2", 7, Y, Ridge),
        ("squared l1", 2.4, Y, lambda strength: Lasso(strength / N, **TIGHT)),
        ("logistic l2", 2, Y2, lambda strength: logistic(1 / strength)),
    ]
    for objective, truth, y, build in trainers:
        model = rounded(linear(objective, build(truth), X, y), 2)

        def miss(strength: float, y: Array = y, build: Callable[[float], Any] = build, model: Json = model) -> float:
            return float(
                np.abs(build(strength).fit(X, y).coef_.ravel() - model["parameters"][:-1]).max() - 0.005 * 1.01
            )

        within = [truth / 2, truth * 2]
        ends = [optimize.brentq(miss, truth, outside) for outside in within]
        yield vector(
            f"feasible-set/{objective.replace(' ', '-')}",
            "root finding over refits",
            "feasible-set",
            model=model,
            within=within,
            ends=ends,
            tolerance=3e-4,
        )


def support_vector_machines(models: dict[str, tuple[Json, list[float]]]) -> Iterator[Json]:
    source = "the C it was trained at"
    for name, c, x, y, within in (
        ("binary", 0.1, X, Y2, 1.001),
        ("one-against-rest", 0.2, X3, Y3, 1.001),
        ("separable", 100, X3, (Y3 == 0) * 1, None),
    ):
        model = linear("hinge l2", hinge(c), x, y, PENALISED)
        yield vector(f"hinge-range/{name}", source, "hinge-range", model=model, strength=1 / c, within=within)
    for name, c, reached in (("tied", 0.8, True), ("few-at-the-ceiling", 2.5, True), ("hard-margin", 1e4, False)):
        machine = SVC(C=c, gamma=RBF["gamma"], tol=1e-6).fit(X, Y2)
        coefficients = machine.dual_coef_[0]
        margins = np.sign(coefficients) * machine.decision_function(machine.support_vectors_)
        yield vector(
            f"ceiling/{name}",
            source,
            "ceiling",
            sizes=np.abs(coefficients).tolist(),
            margins=margins.tolist(),
            c=c if reached else None,
        )
    model = models["kernel-ridge-rbf"][0] | {"kernel": RBF | {"gamma": 1}}
    yield vector(
        "gamma/kernel-ridge", "the gamma it was trained at", "gamma", model=model, gamma=RBF["gamma"], tolerance=1e-8
    )


def roundings() -> Iterator[Json]:
    values = np.array([0.125, -0.375, 2.5, 1e-5, 0.1 + 0.2, -3.14159265, 0.0, 1234.5678])
    step = np.abs(values).max() / 127
    grids: dict[str, tuple[Json, Array]] = {
        "0-decimals": ({"rounding": {"decimals": 0}}, values.round(0)),
        "2-decimals": ({"rounding": {"decimals": 2}}, values.round(2)),
        "f16": ({"rounding": "f16"}, values.astype(np.float16)),
        "int8": ({"bits": 8}, np.rint(values / step) * step),
    }
    for name, (grid, expected) in grids.items():
        yield vector(f"rounding/{name}", "NumPy", "rounding", **grid, values=values.tolist(), rounded=expected.tolist())


def recoveries() -> Iterator[Json]:
    random = np.random.default_rng(4)

    def case(name: str, widths: list[int], access: str, budget: int, single: float, **changes: Any) -> Json:
        victim: Json = {"activation": "relu", "link": "none", "bounds": None, "most_units": max(widths[1:]) + 2}
        victim |= {key: changes.pop(key) for key in list(victim) if key in changes}
        has_biases, edit = "method" not in changes, changes.pop("edit", lambda layer: None)
        layers = [random.normal(size=(after, before + 1)) / np.sqrt(before) for before, after in pairwise(widths)]
        edit(layers[0])
        layers = [np.column_stack([layer[:, :-1], layer[:, -1] * has_biases]).astype("f4") for layer in layers]
        low, high = victim["bounds"] or (-2, 2)
        points = random.uniform(low, high, size=(8, widths[0])).round(2)
        values = points
        for index, layer in enumerate(layers):
            values = (np.maximum(values, 0) if index else values) @ layer[:, :-1].T + layer[:, -1]
        links: Json = {"none": lambda z: z, "sigmoid": special.expit, "softmax": partial(special.softmax, axis=1)}
        rows = {"points": points, "outputs": links[victim["link"]](values)}
        return vector(
            f"recovery/{name}",
            "NumPy's outputs for the victim" if "ending" not in changes else "no exact copy can be had",
            "recovery",
            victim=victim | {"widths": widths, "parameters": np.concatenate(layers, axis=None).tolist()},
            **({"access": access, "method": "exact", "budget": budget, "ending": "complete"} | changes),
            **{key: [] if "ending" in changes else array.ravel().tolist() for key, array in rows.items()},
            tolerances=[1e-6 if access == "value" else 1e-8, single],
        )

    def spoil(layer: Array) -> None:
        layer[1], layer[2], layer[3, :-1] = layer[0], -2 * layer[0], 0

    yield case("gradient", [16, 8, 1], "gradient", 72, 1e-4)
    yield case("more-units-than-inputs", [3, 10, 1], "gradient", 80, 1e-4)
    yield case("dead-and-coincident-units", [6, 6, 1], "gradient", 64, 1e-4, edit=spoil)
    yield case("gradient-only", [8, 4, 1], "gradient-only", 150, 1e-4)
    yield case("value", [6, 4, 1], "value", 1500, 1e-3)
    yield case("box", [6, 6, 2], "gradient", 300, 1e-4, bounds=[0, 1])
    yield case("softmax", [8, 5, 3], "gradient", 300, 1e-4, link="softmax")
    yield case("sigmoid", [8, 5, 1], "gradient", 200, 1e-4, link="sigmoid")
    yield case("two-hidden-layers", [10, 5, 8, 1], "gradient", 400, 1e-4, most_units=20)
    yield case("linear-from-values", [5, 2], "value", 250, 1e-5)
    yield case("logistic-from-values", [5, 1], "value", 250, 1e-5, link="sigmoid")
    yield case("paper", [8, 4, 1], "gradient", 160, 1e-4, method={"paper": 4})
    yield case("paper-from-values", [6, 2, 1], "value", 300, 1e-2, method={"paper": 2})
    yield case("bisection", [8, 4, 1], "gradient", 60, 1e-4, method={"bisection": 4})
    yield case("smooth", [4, 4, 1], "gradient", 60, 0, activation="tanh", ending="smooth")
    yield case("full", [8, 8, 1], "gradient", 60, 0, most_units=4, ending="full")
    yield case("budget", [8, 8, 1], "gradient", 12, 0, ending="budget")
    yield case("two-small-hidden-layers", [5, 3, 5, 1], "gradient", 400, 1e-4, most_units=17)


def refusals(models: dict[str, tuple[Json, list[float]]]) -> Iterator[Json]:
    ridge, logistic_model = models["ridge"][0], models["logistic-l2"][0]
    cases = {
        "lasso-all-zero": (linear("squared l1", Lasso(10), X, Y), "underdetermined"),
        "elastic-net-one-weight": (
            linear("squared elastic-net", ElasticNet(0.9, l1_ratio=0.9, **TIGHT), X, Y),
            "underdetermined",
        ),
        "nan-weight": (ridge | {"parameters": [None, *ridge["parameters"][1:]]}, "not-finite"),
        "truncated-model": (ridge | {"parameters": ridge["parameters"][:-1]}, "shape"),
        "missing-label": (ridge | {"targets": ridge["targets"][:-1]}, "shape"),
        "unknown-class": (logistic_model | {"targets": [2, *logistic_model["targets"][1:]]}, "shape"),
    }
    for name, (model, error) in cases.items():
        yield vector(f"refusal/{name}", "no answer exists", "refusal", model=model, error=error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("golden.json"))
    # Tolerances at the limit of f64 make solvers warn that they could go no further.
    warnings.simplefilter("ignore")
    models = exact_models()
    groups = [
        closed_forms(models),
        sensitivities(models),
        intervals(models),
        feasible_sets(),
        support_vector_machines(models),
        roundings(),
        recoveries(),
        refusals(models),
    ]
    vectors = ",\n".join(json.dumps(one, separators=(",", ":"), allow_nan=False) for group in groups for one in group)
    versions = json.dumps({name: version(name) for name in ("numpy", "scikit-learn", "scipy")})
    parser.parse_args().out.write_text(f'{{"schema":{SCHEMA},"generator":{versions},"vectors":[\n{vectors}\n]}}\n')


if __name__ == "__main__":
    main()
