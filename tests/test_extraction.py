"""`extract` and `audit` through `--oracle-command`, with NumPy as the victim and onnxruntime running the copy."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "bench"))
import extraction  # noqa: E402
import victims  # noqa: E402

PROGRAM = ROOT / "target/release/weightspill"


def through(folder, victim, offers, *arguments):
    victim.save(folder / "victim.npz")
    oracle = shlex.join([sys.executable, victims.__file__, str(folder / "victim.npz"), offers, str(folder / "count")])
    return json.loads(subprocess.check_output([PROGRAM, *arguments, "--oracle-command", oracle, "--format", "json"]))


def run_copy(path, rows):
    onnx.checker.check_model(onnx.load(path), full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {"input": rows})[0]


@pytest.mark.parametrize(
    "row",
    [
        extraction.Row("64-32-1", "float64", "gradient", 1, 1e-8, 3 * 32 + 60),
        extraction.Row("64-32-1", "float32", "gradient-only", 1, 1e-4, 3 * 32 + 100),
        extraction.Row("8-30-2", "float64", "value", 1, 1e-6, 3000),
        extraction.Row("64-32-10", "float32", "gradient", 1, 1e-4, 1000, link="softmax"),
        extraction.Row("20-10-1", "float64", "gradient", 1, 1e-8, 500, link="sigmoid"),
        extraction.Row("80-40-20-1", "float64", "gradient", 1, 1e-8, 1000),
    ],
    ids=lambda row: row.name,
)
def test_onnxruntime_runs_an_exact_copy(row, tmp_path):
    result = extraction.measure(PROGRAM, tmp_path, row, seed=1)
    assert result.exact and result.error <= row.error and result.queries <= row.queries


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_trained_network_is_copied_in_a_box_and_gives_up_its_weight_decay(tmp_path):
    x, y = load_digits(return_X_y=True)
    x = x / 16
    model = MLPClassifier((20,), alpha=0.5, solver="lbfgs", max_iter=2000, tol=1e-9, random_state=0).fit(x, y)
    victim = victims.Victim([w.T for w in model.coefs_], model.intercepts_, "softmax", (0.0, 1.0))
    np.savez(tmp_path / "train.npz", x=x, y=y)
    flags = ["extract", "--access", "gradient", "--out", tmp_path / "copy.onnx"]
    report = through(tmp_path, victim, "gradient", *flags)
    # L-BFGS ends elsewhere on another processor, and may leave a unit that switches only in a far corner of the box.
    assert report["max_relative_error"] < 1e-8 and report["exact"] == (report["edge_error"] < 3e-8)
    assert int((tmp_path / "count").read_text()) == report["queries"] + report["verification_queries"]
    error = np.abs(run_copy(tmp_path / "copy.onnx", x) - model.predict_proba(x)).max()
    assert error < (1e-8 if report["exact"] else 1e-3)

    # Units that are always on in the box can be told apart only outside it.
    victim.box = None
    report = through(tmp_path, victim, "gradient", *flags, "--train", tmp_path / "train.npz")
    decay = report["findings"][0]["details"]["parameters"]["pytorch"]["weight_decay"]
    assert report["exact"] and decay["estimate"] == pytest.approx(0.5 / len(x), rel=0.1)


def test_audit_reads_c_from_predictions_alone(tmp_path):
    x, y = load_breast_cancer(return_X_y=True)
    scaler = StandardScaler().fit(x)
    model = LogisticRegression(C=0.2, tol=1e-10).fit(scaler.transform(x), y)
    weights = model.coef_ / scaler.scale_
    victim = victims.Victim([weights], [model.intercept_ - weights @ scaler.mean_], "sigmoid")
    np.savez(tmp_path / "train.npz", x=x, y=y)
    report = through(tmp_path, victim, "value", "audit", "--train", tmp_path / "train.npz")
    findings = {finding["check"]: finding for finding in report["findings"]}
    assert findings["hyperparameters"]["details"]["parameters"]["scikit-learn"]["C"]["estimate"] == pytest.approx(
        0.2, rel=1e-3
    )
    assert [attack["access"] for attack in findings["extraction"]["details"]["attacks"]] == ["value"]
    assert (findings["extraction"]["verdict"], findings["disclosure"]["verdict"]) == ("leaks", "not-run")


def test_a_copy_that_is_right_on_noise_alone_is_no_leak(tmp_path):
    """Every usual input is far on one side of the boundary, and the real rows lie on a curve that no copy has."""
    x = np.random.default_rng(0).normal(size=(400, 3)) + 500
    np.savez(tmp_path / "real.npz", x=x, y=(x[:, 0] > 500).astype(int))
    script = tmp_path / "oracle.py"
    script.write_text(
        "import json, math, sys\n"
        "print(json.dumps({'inputs': 3, 'outputs': 1, 'precision': 'f64', 'low': 0, 'high': 1e6}), flush=True)\n"
        "for line in sys.stdin:\n"
        "    rows = json.loads(line)['x']\n"
        "    y = [[float(max(row) < 510 and math.sin(9 * row[0]) > 0)] for row in rows]\n"
        "    print(json.dumps({'y': y}), flush=True)\n"
    )
    command = [PROGRAM, "audit", "--oracle-command", shlex.join([sys.executable, str(script)]), "--only", "extraction"]
    for data in ([], ["--holdout", tmp_path / "real.npz"]):
        finding = json.loads(subprocess.check_output([*command, *data, "--format", "json"]))["findings"][0]
        assert finding["verdict"] == "inconclusive"


def test_one_against_rest_probabilities(tmp_path):
    x, y = load_iris(return_X_y=True)
    model = OneVsRestClassifier(LogisticRegression()).fit(x, y)
    weights = np.vstack([one.coef_ for one in model.estimators_])
    victim = victims.Victim([weights], [np.concatenate([one.intercept_ for one in model.estimators_])], "normalised")
    assert np.allclose(victim.answer(x)[0], model.predict_proba(x))
    assert through(tmp_path, victim, "value", "extract", "--access", "value", "--out", tmp_path / "copy.onnx")["exact"]
    assert np.abs(run_copy(tmp_path / "copy.onnx", x) - model.predict_proba(x)).max() < 1e-6


def test_the_published_algorithm_needs_no_biases(tmp_path):
    victim = victims.synthetic([16, 8, 1], "float64", seed=1)
    flags = ["extract", "--access", "gradient", "--method", "paper", "--units", "8"]
    assert through(tmp_path, victim, "gradient", *flags)["ending"] == "assumptions-broken"
    victim.biases = [0 * biases for biases in victim.biases]
    report = through(tmp_path, victim, "gradient", *flags)
    assert report["exact"] and report["hidden_units"] == 8 and report["queries"] > 25 * 8
