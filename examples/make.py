"""Write the example: a logistic regression on scikit-learn's bundled wine data, with C = 0.35, and its rows."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

HERE = Path(__file__).parent

wine = load_wine()
x, x_held, y, y_held = train_test_split(wine.data, wine.target, test_size=0.25, random_state=0, stratify=wine.target)
pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=0.35)).fit(x, y)
(HERE / "model.onnx").write_bytes(to_onnx(pipeline, x[:1].astype(np.float32), name="wine").SerializeToString())
header = ",".join([*wine.feature_names, "target"])
for name, rows in (("train", np.column_stack([x, y])), ("holdout", np.column_stack([x_held, y_held]))):
    np.savetxt(HERE / f"{name}.csv", rows, "%.7g", ",", header=header, comments="")
