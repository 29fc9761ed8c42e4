"""The firmware's guard under QEMU, in front of a network that scikit-learn trained."""

import json
import subprocess
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

PROGRAM = Path(__file__).parents[1] / "target/release/weightspill"


def on_board(*arguments):
    return json.loads(subprocess.check_output([PROGRAM, *arguments, "--device", "qemu:mps2-an386", "--format", "json"]))


def test_rounding_and_noise_stop_exact_recovery_and_keep_the_accuracy(tmp_path):
    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype("f4")
    trained = MLPClassifier([32], max_iter=600, random_state=0).fit(x[:1000], y[:1000])
    model, rows, out = tmp_path / "digits.onnx", tmp_path / "rows.npz", tmp_path / "out.npy"
    model.write_bytes(to_onnx(trained, x[:1]).SerializeToString())
    np.savez(rows, x=x[1000:], y=y[1000:])
    guard = ["--decimals", "2", "--noise", "0.005"]

    on_board("device", "query", model, "--data", rows, "--out", out, *guard)
    accuracy = np.mean(np.load(out).argmax(axis=1) == y[1000:])
    assert accuracy >= trained.score(x[1000:], y[1000:]) - 0.01

    extract = ["extract", model, "--access", "gradient", "--holdout", rows]
    assert on_board(*extract)["exact"]
    guarded = on_board(*extract, *guard)
    assert not guarded["exact"] and guarded["ending"] in ("noisy", "quantised")
