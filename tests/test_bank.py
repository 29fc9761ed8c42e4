"""A one-hot pipeline with balanced weights, trained here on the corpus's bank data, and audited from that file."""

import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

PROGRAM = Path(__file__).parents[1] / "target/release/weightspill"
CORPUS = os.environ.get("WEIGHTSPILL_CORPUS")


@pytest.mark.skipif(not CORPUS, reason="needs WEIGHTSPILL_CORPUS")
@pytest.mark.parametrize(("c", "tolerance"), [(0.01, 1e-4), (0.1, 1e-4), (1, 1e-6), (10, 1e-8)])
@pytest.mark.parametrize("drop", [None, "first"])
def test_c_is_recovered(tmp_path, c, tolerance, drop):
    data = Path(CORPUS) / "datasets/bank/bank.csv"
    rows = pd.read_csv(data, sep=";")
    labels = rows.pop("y")
    numbers = list(rows.select_dtypes("number"))
    words = [column for column in rows if column not in numbers]
    encoder = make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(drop=drop), words))
    model = make_pipeline(encoder, LogisticRegression(C=c, class_weight="balanced", tol=tolerance, max_iter=5000))
    (tmp_path / "bank.onnx").write_bytes(to_onnx(model.fit(rows, labels), rows[:1]).SerializeToString())

    command = [
        PROGRAM,
        "audit",
        tmp_path / "bank.onnx",
        "--train",
        data,
        "--only",
        "hyperparameters",
        "--format",
        "json",
    ]
    (finding,) = json.loads(subprocess.check_output(command))["findings"]

    found = finding["details"]["parameters"]["scikit-learn"]["C"]
    assert (finding["verdict"], finding["details"]["class_weights"]) == ("leaks", "balanced")
    assert found["estimate"] == pytest.approx(c, rel=0.02)
    assert found["low"] <= c <= found["high"]
