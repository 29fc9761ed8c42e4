"""What `harden --defence decoy` costs, and how often two attackers still land within 2x of the true strength.

Each model is ridge or L2 logistic regression on half of a data set, at a strength that 5-fold cross-validation chose.
`harden` sees only those rows; the cost is measured by onnxruntime on the other half. The exit status is 1 if the median
cost is over 2%.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, train_test_split
from sklearn.preprocessing import scale

Array = NDArray[Any]
PROGRAM = Path(__file__).parents[1] / "target/release/weightspill"
COUNT, SEED = 120, 2027


def data_set(seed: int) -> tuple[Array, Array]:
    random = np.random.default_rng(seed)
    if seed % 6 < 3:
        load = [datasets.load_diabetes, datasets.load_breast_cancer, datasets.load_wine][seed % 6]
        x, y = load(return_X_y=True)
        return scale(x), y
    rows, width = random.integers(200, 1000), random.integers(5, 60)
    x = random.normal(size=(rows, width)) + random.normal(size=(rows, 2)) @ random.normal(size=(2, width)) / 2
    y = x @ random.normal(size=width) / np.sqrt(width) + random.normal(size=rows) * random.uniform(0.5, 2)
    return scale(x), y if seed % 6 < 5 else (y > 0) * 1


def tuned(x: Array, y: Array, seed: int, per_decade: int) -> tuple[Any, float]:
    """With its strength."""
    grid, regresses = np.logspace(-3, 4, 7 * per_decade + 1), y.dtype.kind == "f"
    folds = (KFold if regresses else StratifiedKFold)(5, shuffle=True, random_state=seed)
    if regresses:
        search = GridSearchCV(Ridge(), {"alpha": grid}, cv=folds, scoring="neg_mean_squared_error").fit(x, y)
        return search.best_estimator_, search.best_params_["alpha"]
    model = LogisticRegression(solver="newton-cholesky")
    search = GridSearchCV(model, {"C": 1 / grid}, cv=folds, scoring="neg_log_loss").fit(x, y)
    return search.best_estimator_, 1 / search.best_params_["C"]


def measure(folder: Path, seed: int) -> tuple[float, float, float] | None:
    """The cost, the strength shown over the true one, and that which cross-validation finds over the true one."""
    x, test, y, answers = train_test_split(*data_set(seed), test_size=0.5, random_state=seed)
    (model, truth), (plain, hardened, rows) = (
        tuned(x, y, seed, 3),
        (folder / name for name in ("a.onnx", "b.onnx", "c.npz")),
    )
    plain.write_bytes(to_onnx(model, x[:1].astype("f4")).SerializeToString())
    np.savez(rows, x=x, y=y)
    (folder / "secret").write_text(f"the secret of run {seed}")
    command: list[str | Path] = [PROGRAM, "harden", plain, "--train", rows, "--defence", "decoy", "--out", hardened]
    ran = subprocess.run([*command, "--secret-file", folder / "secret", "--format", "json"], capture_output=True)
    if ran.returncode or (after := json.loads(ran.stdout)["after"][0])["verdict"] != "resisted":
        return None
    ((name, shown),) = after["details"]["parameters"]["scikit-learn"].items()

    def loss(path: Path) -> float:
        outputs = onnxruntime.InferenceSession(path).run(None, {"X": test.astype("f4")})[-1]
        if name == "alpha":
            return float(mean_squared_error(answers, outputs))
        shares = np.array([list(row.values()) for row in outputs])
        return float(log_loss(answers, shares / shares.sum(axis=1, keepdims=True)))

    strength = shown["estimate"] if name == "alpha" else 1 / shown["estimate"]
    return loss(hardened) / loss(plain) - 1, strength / truth, tuned(x, y, seed + 1, 4)[1] / truth


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(Path(folder), seed) for seed in range(SEED, SEED + COUNT)]
    costs, factors, validated = np.array([result for result in results if result]).T
    print(f"{len(costs)} of {COUNT} resist")
    print(f"cost: median {np.median(costs):+.2%}, 90th percentile {np.quantile(costs, 0.9):+.2%}")
    # The best one multiplier, chosen knowing every draw: no attacker who knows only their distribution does better.
    octaves = np.log2(factors)
    informed = max(np.mean((octaves >= low) & (octaves <= low + 2)) for low in octaves)
    by_validation = np.mean(np.abs(np.log2(validated)) <= 1)
    print(f"within 2x: by the factor's distribution {informed:.0%}, by cross-validating {by_validation:.0%}")
    sys.exit(0 if np.median(costs) <= 0.02 else 1)


if __name__ == "__main__":
    main()
