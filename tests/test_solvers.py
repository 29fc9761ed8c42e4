"""Our solvers reach scikit-learn's optima, and SciPy's where it has no such objective."""

import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC, LinearSVC

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
from solvers import distance, ours, scores

X, Y = load_diabetes(return_X_y=True)
X = np.column_stack([X, X[:, 0] + X[:, 1], np.ones(len(X))])  # Collinear with the others, and with the intercept.
W, CLASSES = load_wine(return_X_y=True)
W, TWO = scale(W)[:, :5], (CLASSES == 1) * 1
WIDE = load_digits(n_class=3, return_X_y=True)  # Enough parameters that softmax starts without a whole Hessian.
MANY = load_digits(return_X_y=True)  # Enough classes that each gets a Hessian of its own.
TIGHT, BIAS, RBF = {"tol": 1e-11, "max_iter": 10**7}, {"intercept": {"penalised": 1}}, {"gamma": 0.3}
NEWTON = {"solver": "newton-cholesky", "tol": 1e-11}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("peer", "x", "y", "loss", "strengths", "changes"),
    [
        (Ridge(0.01), X, Y, "squared", [0, 0.01], {}),
        (Ridge(2, fit_intercept=False), X, Y, "squared", [0, 2], {"intercept": "absent"}),
        (Lasso(0.05, **TIGHT), X, Y, "squared", [0.05 * 442, 0], {}),
        (ElasticNet(0.01, l1_ratio=0.9, **TIGHT), X, Y, "squared", [0.009 * 442, 0.001 * 442], {}),
        (LogisticRegression(C=50, **NEWTON), W, TWO, "logistic", [0, 0.02], {}),
        (LogisticRegression(C=0.5, **NEWTON), W, CLASSES, "softmax", [0, 2], {}),
        (LogisticRegression(C=0.5, **NEWTON), *WIDE, "softmax", [0, 2], {}),
        (LogisticRegression(C=0.5, fit_intercept=False, **NEWTON), *WIDE, "softmax", [0, 2], {"intercept": "absent"}),
        (LogisticRegression(C=0.05, **NEWTON), *MANY, "softmax", [0, 20], {}),
        (LogisticRegression(C=0.05, fit_intercept=False, **NEWTON), *MANY, "softmax", [0, 20], {"intercept": "absent"}),
        (LogisticRegression(C=0.2, l1_ratio=1, solver="saga", **TIGHT), W, TWO, "logistic", [5, 0], {}),
        (LogisticRegression(C=0.2, l1_ratio=0.5, solver="saga", **TIGHT), W, CLASSES, "softmax", [2.5, 2.5], {}),
        (LinearSVC(C=2, **TIGHT), W, CLASSES, "squared-hinge", [0, 0.5], BIAS),
        (LinearSVC(C=0.1, penalty="l1", **TIGHT), W, TWO, "squared-hinge", [10, 0], BIAS),
        (LinearSVC(C=2, loss="hinge", **TIGHT), W, TWO, "hinge", [0, 0.5], BIAS),
        (SVC(C=2, kernel="linear", tol=1e-9), W, TWO, "hinge", [0, 0.5], {}),
        (SVC(C=4, tol=1e-9, **RBF), W, TWO, "hinge", [0, 0.25], RBF),
        (SVC(C=4, tol=1e-9, decision_function_shape="ovo", **RBF), W, CLASSES, "hinge", [0, 0.25], RBF),
        (KernelRidge(alpha=0.1, kernel="rbf", **RBF), X, Y, "squared", [0, 0.1], RBF | {"intercept": "absent"}),
    ],
)
def test_the_optimum_is_scikit_learns(peer, x, y, loss, strengths, changes, weighted):
    weights = 0.5 + np.arange(len(y)) % 2 if weighted else None
    found = ours(x, y, loss, [strengths], **changes, weights=weights.tolist() if weighted else [])
    outputs = len(set(y)) if loss == "softmax" else 1
    assert distance(found["scores"], scores(peer.fit(x, y, sample_weight=weights), x), outputs) < 1e-5


@pytest.mark.parametrize("loss", ["logistic", "squared-hinge"])
def test_kernel_classifiers_reach_scipys_optimum(loss):
    root, sign = np.linalg.cholesky(rbf_kernel(W, **RBF) + 1e-12 * np.eye(len(W))), 2 * TWO - 1

    def objective(w):
        margins = sign * (root @ w)
        short = np.maximum(1 - margins, 0)
        value, slope = (
            (np.logaddexp(0, -margins), special.expit(-margins)) if loss == "logistic" else (short**2, 2 * short)
        )
        return value.sum() + 0.15 * w @ w, 0.3 * w - root.T @ (sign * slope)

    best = optimize.minimize(objective, np.zeros(len(W)), jac=True, method="L-BFGS-B", tol=1e-15)
    assert distance(ours(W, TWO, loss, [[0, 0.3]], intercept="absent", **RBF)["scores"], root @ best.x) < 1e-5


def test_an_svm_on_more_rows_than_are_settled_together_is_libsvms():
    random = np.random.default_rng(1)
    x = random.normal(size=(5000, 4))
    y = np.sort((x[:, 0] * x[:, 1] + random.normal(size=5000) / 2 > 0) * 1)
    x[:, 0] += y
    found = ours(x, y, "hinge", [[0, 0.5]], **RBF, tolerance=1e-8)["scores"]
    assert distance(found, scores(SVC(C=2, tol=1e-8, **RBF).fit(x, y), x)) < 1e-5


def test_cross_validation_finds_the_strength_that_theory_gives():
    # For weights of variance 0.01 and noise of variance 1, ridge is best at their ratio.
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 150))
    y = x @ random.normal(size=150) / 10 + random.normal(size=300)
    assert ours(x, y, "squared", [[0, 10.0**power] for power in range(-2, 6)])["strengths"] == [0, 100]
