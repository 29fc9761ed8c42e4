"""The membership check's figures against scikit-learn and SciPy, and its false alarms."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from skl2onnx import to_onnx
from sklearn.datasets import load_diabetes, load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC

PROGRAM = Path(__file__).parents[1] / "target/release/weightspill"
CORPUS = os.environ.get("WEIGHTSPILL_CORPUS")


def refuse(constant):
    raise ValueError(constant)


def audit(folder, sets, *flags):
    paths = []
    for name, own in zip(("train", "holdout"), sets, strict=True):
        is_table = isinstance(own, pd.DataFrame)
        paths += [f"--{name}", folder / f"{name}.{'csv' if is_table else 'npz'}"]
        own.to_csv(paths[-1], index=False) if is_table else np.savez(paths[-1], **own)
    return finding(*paths, *flags)


def finding(*flags):
    output = subprocess.check_output([PROGRAM, "audit", "--only", "membership", "--format", "json", *flags])
    found = json.loads(output, parse_constant=refuse)["findings"][0]
    return found | {"attacks": {attack["name"]: attack for attack in found["details"]["attacks"]}}


@pytest.mark.parametrize(("members", "others", "levels"), [(3000, 2000, 0), (700, 5000, 256), (300_000, 400_000, 0)])
def test_figures_equal_scikit_learns_and_scipys(tmp_path, members, others, levels):
    random = np.random.default_rng(members)
    truth = np.arange(members + others) < members
    labels = random.integers(4, size=len(truth))
    logits = random.normal(size=(len(truth), 4)) + np.eye(4)[labels] * (1 + truth[:, None] / 2)
    p = special.softmax(logits, 1)
    p = np.round(p * levels) / levels if levels else p
    sets = [{"x": p[side], "y": labels[side]} for side in (truth, ~truth)]
    found = audit(tmp_path, sets, "--scores", "--records", tmp_path / "records.csv")
    records = pd.read_csv(tmp_path / "records.csv")
    assert list(records["set"] == "train") == list(truth)

    right, wrong = p[np.arange(len(p)), labels], p * (1 - np.eye(4)[labels])
    if not levels:
        modified = (1 - right) * np.log(right) + (wrong * np.log(1 - wrong)).sum(1)
        wanted = [np.log(right), right, special.xlogy(p, p).sum(1), modified]
        assert np.allclose(records[["loss", "confidence", "entropy", "modified-entropy"]].T, wanted, rtol=0, atol=1e-12)
    assert found["attacks"]["loss"]["auc"] == pytest.approx(roc_auc_score(truth, right), abs=1e-9)
    for name, attack in found["attacks"].items():
        scores = records[name].to_numpy()
        fpr, tpr, _ = roc_curve(truth, scores, drop_intermediate=False)
        assert attack["auc"] == pytest.approx(roc_auc_score(truth, scores), abs=1e-9)
        greater = stats.ks_2samp(scores[~truth], scores[truth], alternative="greater", method="asymp").statistic
        assert attack["advantage"] == pytest.approx(greater, abs=1e-9)
        ranks = stats.rankdata(scores)
        parts = [(ranks[side] - stats.rankdata(scores[side])) / (~side).sum() for side in (truth, ~truth)]
        assert attack["auc_error"] == pytest.approx(np.sqrt(sum(own.var(ddof=1) / len(own) for own in parts)), abs=1e-9)
        assert (name == "correctness") == (attack["tpr_at_fpr"][0]["tpr"] is None)
        for rate in (own for own in attack["tpr_at_fpr"] if own["at"]):
            assert rate["tpr"] == pytest.approx(tpr[fpr <= rate["fpr"]].max(), abs=1e-9)
            for hits, rows, interval in [("true_positives", members, "tpr"), ("false_positives", others, "fpr")]:
                exact = stats.binomtest(rate["at"][hits], rows).proportion_ci()
                assert rate["at"][f"{interval}_interval"] == pytest.approx(list(exact), abs=1e-9)


def test_intervals_cover_the_truth(tmp_path):
    covered = np.zeros(3)
    for seed in range(100):
        random = np.random.default_rng(seed)
        sets = [{"x": random.normal(mean, size=(1500, 1)), "y": np.ones(1500, int)} for mean in (0.5, 0)]
        loss = audit(tmp_path, sets, "--scores")["attacks"]["loss"]
        rate, normal = loss["tpr_at_fpr"][0], stats.norm
        covered += [
            loss["auc_low"] <= normal.cdf(0.5 / np.sqrt(2)) <= loss["auc_high"],
            loss["advantage_low"] <= 2 * normal.cdf(0.25) - 1 <= loss["advantage_high"],
            rate["tpr_low"] <= normal.sf(normal.isf(0.01) - 0.5) <= rate["tpr_high"],
        ]
    assert covered.min() >= 92


def recordings(random, first):
    """Twelve recordings of one drifting channel, each with its own level."""
    values = random.normal(size=(12, 1)) + random.normal(size=(12, 120)).cumsum(1) / 20
    numbers = np.arange(first, first + 12).repeat(120)
    return pd.DataFrame({"value": values.ravel(), "recording": numbers, "label": numbers % 2})


def test_non_members_are_seldom_said_to_leak(tmp_path):
    np.savez(tmp_path / "model.npz", coef=np.full((1, 20), 0.1), intercept=np.zeros(1))
    windows = [tmp_path / "model.npz", "--window", "20", "--stride", "2"]
    leaks = dict.fromkeys(["rows", "windows", "grouped scores", "ungrouped scores"], 0)
    for seed in range(200):
        random = np.random.default_rng(seed)
        sizes = [30, 200, 1500][seed % 3], [60, 1000][seed % 2]
        rows = [{"x": random.normal(size=(size, 20)), "y": np.arange(size) % 2} for size in sizes]
        logs = [recordings(random, 0), recordings(random, 12)]
        runs = {
            "rows": (rows, windows[0]),
            "windows": (logs, *windows, "--group", "recording"),
            "grouped scores": (logs, "--scores", "--group", "recording"),
            "ungrouped scores": (logs, "--scores", "--ignore", "recording"),
        }
        for name, run in runs.items():
            leaks[name] += audit(tmp_path, *run)["verdict"] == "leaks"
    print(leaks)
    assert leaks.pop("ungrouped scores") > 30 and max(leaks.values()) <= 10


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["logistic", "svc", "regressor"])
def test_shadows_are_trained_as_the_target_was(tmp_path, kind):
    if kind == "logistic":
        (x, y), model = make_classification(500, 150, n_informative=20, random_state=0), LogisticRegression(C=3)
    elif kind == "svc":
        (x, y), model = (own[:600] for own in load_digits(return_X_y=True)), SVC(C=2, gamma=0.004)
    else:
        x, y = (stats.zscore(own) for own in load_diabetes(return_X_y=True))
        model = MLPRegressor(hidden_layer_sizes=(64,), max_iter=600, batch_size=16, tol=0, random_state=0)
    x, half = x.astype(np.float32), np.random.default_rng(0).random(len(x)) < 0.5
    (tmp_path / "model.onnx").write_bytes(to_onnx(model.fit(x[half], y[half]), x[:1]).SerializeToString())
    found = audit(
        tmp_path, [{"x": x[own], "y": y[own]} for own in (half, ~half)], tmp_path / "model.onnx", "--shadows", "16"
    )
    target, shadows = found["details"]["target"], found["details"]["shadows"]
    assert target["train"] == pytest.approx(model.score(x[half], y[half]), abs=0.02)
    assert shadows["train"] == pytest.approx(target["train"], abs=0.08)
    assert found["verdict"] == "leaks" and found["attacks"]["lira-online"]["auc"] > found["attacks"]["loss"]["auc"]


def test_a_command_is_attacked_by_its_answers(tmp_path):
    x, y = make_classification(600, 150, n_informative=20, random_state=1)
    model = LogisticRegression().fit(x[:300], y[:300])
    np.save(tmp_path / "weights.npy", np.r_[model.coef_[0], model.intercept_])
    (tmp_path / "oracle.py").write_text(
        "import json, sys, numpy\n"
        f"w = numpy.load({str(tmp_path / 'weights.npy')!r})\n"
        "print(json.dumps({'inputs': 150, 'outputs': 1, 'precision': 'f64', 'low': None, 'high': None}), flush=True)\n"
        "for line in sys.stdin:\n"
        "    print(json.dumps({'y': (json.loads(line)['x'] @ w[:-1, None] + w[-1]).tolist()}), flush=True)\n"
    )
    (tmp_path / "recipe.toml").write_text('[model]\narchitecture = "linear"\n[training]\nrate = 0.02\nepochs = 60')
    flags = ["--oracle-command", f"{sys.executable} {tmp_path / 'oracle.py'}", "--shadows", "8", "--recipe"]
    found = audit(
        tmp_path, [{"x": x[:300], "y": y[:300]}, {"x": x[300:], "y": y[300:]}], *flags, tmp_path / "recipe.toml"
    )
    wanted = roc_auc_score(np.arange(600) < 300, model.decision_function(x) * (2 * y - 1))
    assert found["attacks"]["loss"]["auc"] == pytest.approx(wanted, abs=1e-9)
    assert {attack["attacker"] for attack in found["attacks"].values()} == {"device"}
    assert found["attacks"]["lira-online"]["auc"] > wanted


@pytest.mark.skipif(not CORPUS, reason="WEIGHTSPILL_CORPUS is not set")
def test_the_int8_resnets_ties_are_not_measurable():
    images = Path(CORPUS) / "datasets/cifar10"
    model = Path(CORPUS) / "models/mlperf_tiny/resnet8_int8.tflite"
    found = finding(model, "--train", images / "train_0.npz", "--holdout", images / "test.npz")
    device, file = (found["attacks"][name]["tpr_at_fpr"][0] for name in ("device-loss", "loss"))
    assert device["tpr"] is None and 47 < float(device["not_measurable"].split("%")[0]) < 51
    assert file["tpr"] < 0.03 and 0.5 < found["attacks"]["loss"]["auc"] < 0.58
