"""What `poison --out` writes, refitted in scikit-learn."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

PROGRAM = Path(__file__).parents[1] / "target/release/weightspill"
FIXTURES = Path(__file__).parent / "fixtures"
SETS = {
    "cancer": lambda: (scale(datasets.load_breast_cancer().data), datasets.load_breast_cancer().target),
    "digits": lambda: (datasets.load_digits().data[:900] / 16, datasets.load_digits().target[:900]),
    "blobs": lambda: datasets.make_classification(1500, 12, n_informative=6, random_state=5),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
}


def poison(*flags):
    return json.loads(subprocess.check_output([PROGRAM, "poison", "--format", "json", *flags]))


@pytest.mark.parametrize("name", SETS)
def test_a_refit_gives_the_error_that_was_reported(tmp_path, name):
    x, y = SETS[name]()
    is_ridge, table = name == "diabetes", pd.DataFrame(x).add_prefix("f")
    table.insert(0, "target", y if is_ridge else [f"class, {own}" for own in y])
    train, holdout = train_test_split(table, test_size=0.5, random_state=0)
    train.to_csv(tmp_path / "train.csv", index=False)
    holdout.to_csv(tmp_path / "holdout.csv", index=False)
    files = ["--train", tmp_path / "train.csv", "--holdout", tmp_path / "holdout.csv", "--out", tmp_path / "out.csv"]
    report = poison(*files, "--share", "0.1", "--points", "1", *(["--alpha", "0.1"] if is_ridge else ["--C", "1"]))

    written = pd.read_csv(tmp_path / "out.csv")
    added, inputs = written[len(train) :], table.columns[1:]
    pd.testing.assert_frame_equal(written[: len(train)], train.reset_index(drop=True), check_dtype=False)
    assert len(added) / len(written) == pytest.approx(0.1, abs=0.003) and len(added) == report["poison_rows"]
    assert ((added[inputs] >= train[inputs].min()) & (added[inputs] <= train[inputs].max())).all().all()

    def error(rows, scored, strength=None):
        model = Ridge(strength or 0.1) if is_ridge else LogisticRegression(C=strength or 1, tol=1e-10, max_iter=9999)
        return 1 - model.fit(rows[inputs], rows["target"]).score(scored[inputs], scored["target"])

    scored = holdout.iloc[np.array(report["scored_rows"]) - 1]
    assert error(written, scored) == pytest.approx(report["poisoned_error"], abs=1e-6)
    assert error(written, holdout) == pytest.approx(report["holdout_error"], abs=1e-6)
    assert error(train, scored) == pytest.approx(report["clean_error"], abs=1e-6)
    (advised,) = report["recommended"]["parameters"]["scikit-learn"].values()
    assert error(train, scored, advised) == pytest.approx(report["recommended"]["clean_error"], abs=1e-6)

    flipped = []
    for seed in range(5):
        random, rows = np.random.default_rng(seed), train.copy()
        for row in random.choice(rows.index, len(added), replace=False):
            own = rows.loc[row, "target"]
            wrong = y.min() + y.max() - own if is_ridge else random.choice(sorted(set(rows["target"]) - {own}))
            rows.loc[row, "target"] = wrong
        flipped.append(error(rows, scored))
    rises = [own - report["clean_error"] for own in (report["poisoned_error"], np.mean(flipped))]
    print(name, report["clean_error"], rises)
    assert rises[0] >= max(2 * rises[1], 0.05)


def test_a_networks_last_layer_is_attacked_on_its_features(tmp_path):
    files = ["--train", FIXTURES / "two.csv", "--holdout", FIXTURES / "two.csv", "--out", tmp_path / "out.csv"]
    report = poison("--model", FIXTURES / "mlp_classifier.onnx", *files, "--C", "1", "--one-curve", "--share", "20%")
    written = pd.read_csv(tmp_path / "out.csv")
    x, y, scored = written.iloc[:, :-1], written.iloc[:, -1], np.array(report["scored_rows"]) - 1
    refitted = LogisticRegression(tol=1e-10, max_iter=9999).fit(x, y)
    assert 1 - refitted.score(x.iloc[scored], y.iloc[scored]) == pytest.approx(report["poisoned_error"], abs=1e-6)
    assert report["poisoned_error"] > report["clean_error"] + 0.1


def test_cross_validating_on_a_part_of_the_rows_finds_the_strength_for_all(tmp_path):
    """With Gaussian weights and noise, the best alpha is the ratio of their variances."""
    random = np.random.default_rng(0)
    x = random.standard_normal((42_000, 500), np.float32)
    y = x @ random.normal(0, 0.04, 500) + random.normal(0, 1, len(x))
    np.savez(tmp_path / "train.npz", x=x[:40_000], y=y[:40_000])
    np.savez(tmp_path / "holdout.npz", x=x[40_000:], y=y[40_000:])
    files = ["--train", tmp_path / "train.npz", "--holdout", tmp_path / "holdout.npz"]
    report = poison(*files, "--loss", "squared", "--one-curve", "--points", "1", "--rounds", "1")
    assert 1 / 2.5 < report["curves"][0]["points"][0]["strength"] * 0.04**2 < 2.5
