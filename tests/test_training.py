"""`train` and `extract --method distill` against scikit-learn and onnxruntime."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

ROOT = Path(__file__).parents[1]
PROGRAM, NETWORKS = ROOT / "target/release/weightspill", ROOT / "tests/fixtures/networks"


def run(*arguments):
    return json.loads(subprocess.check_output([PROGRAM, *arguments, "--format", "json"]))


def trained(folder, data, model, training):
    (folder / "model.toml").write_text(f'[data]\ntrain = "{data}"\n[model]\n{model}\n[training]\n{training}\n')
    return run("train", folder / "model.toml")["models"][0]


def outputs(path, rows):
    onnx.checker.check_model(onnx.load(path), full_check=True)
    session = onnxruntime.InferenceSession(path)
    shape = session.get_inputs()[0].shape
    batches = [rows] if shape[0] == "rows" else rows[:, None]
    return np.concatenate(
        [session.run(None, {"input": own.reshape(-1, *shape[1:]).astype(np.float32)})[0] for own in batches]
    )


def test_a_linear_recipe_reaches_scikit_learns_optimum(tmp_path):
    rows, labels = load_wine(return_X_y=True)
    # Weight decay acts on the biases too, so there are none.
    model, training = (
        'architecture = "linear"\nbiases = "none"',
        'optimiser = "sgd"\nrate = 0.1\nweight_decay = 0.05\nepochs = 600\nbatch = 999',
    )
    scaled = StandardScaler().fit_transform(rows)
    np.savez(tmp_path / "wine.npz", x=rows, y=labels)
    trained(tmp_path, "wine.npz", model, training)
    peer = LogisticRegression(C=1 / (0.05 * len(rows)), fit_intercept=False, tol=1e-10).fit(scaled, labels)
    np.testing.assert_allclose(outputs(tmp_path / "model.onnx", rows), peer.predict_proba(scaled), atol=1e-4)
    trained(tmp_path, "wine.npz", model, training + '\nloss = "squared"')
    peer = Ridge(alpha=0.05 * len(rows) / 2, fit_intercept=False).fit(scaled, labels)
    np.testing.assert_allclose(outputs(tmp_path / "model.onnx", rows)[:, 0], peer.predict(scaled), atol=1e-4)


NAMED = ["logistic", "mlp", "cnn", "ds-cnn", "vgg-11", "resnet-8", "resnet-18", "densenet-121"]
FILES = ["image_int8.tflite", "image.keras", "image_torch.onnx", "signal.h5", "sequence.keras", "sequence_lstm.onnx"]


@pytest.mark.parametrize("name", NAMED + FILES)
def test_onnxruntime_gives_the_loss_that_training_reported(tmp_path, name):
    data = NETWORKS / ("image.npz" if name in NAMED else name.replace(".", "_").split("_")[0] + ".npz")
    model = f'architecture = "{name}"' if name in NAMED else f'like = "{NETWORKS / name}"'
    first, last = (trained(tmp_path, data, model, f"epochs = {epochs}")["train"]["loss"] for epochs in (1, 4))
    rows, labels = np.load(data)["x"], np.load(data)["y"]
    run("predict", tmp_path / "model.onnx", "--data", data, "--out", tmp_path / "ours.npy")
    if name.endswith("torch.onnx"):
        rows = rows.transpose(0, 3, 1, 2)
    theirs = outputs(tmp_path / "model.onnx", rows)
    np.testing.assert_allclose(theirs, np.load(tmp_path / "ours.npy"), atol=1e-4)
    shares = theirs if np.allclose(theirs.sum(1), 1) else np.exp(theirs) / np.exp(theirs).sum(1, keepdims=True)
    losses = -np.log(shares[np.arange(len(labels)), labels])
    if name == "signal.h5":  # It ends in a sigmoid for each class.
        losses = -np.log(np.where(np.eye(3)[labels], theirs, 1 - theirs)).sum(1)
    assert losses.mean() == pytest.approx(last, rel=1e-3)
    assert last != first


ORACLE = """
import json, sys, numpy as np
weights = np.load(sys.argv[1])
print(json.dumps({"inputs": 64, "outputs": 1, "precision": "f64", "low": 0, "high": 16, "output": "label"}), flush=True)
for line in sys.stdin:
    scores = np.array(json.loads(line)["x"]) @ weights[:-1] + weights[-1]
    print(json.dumps({"y": scores.argmax(1)[:, None].tolist()}), flush=True)
"""


def test_a_command_that_answers_with_a_class_number_is_copied(tmp_path):
    rows, labels = load_digits(return_X_y=True)
    victim = LogisticRegression(C=0.001, max_iter=500).fit(rows[:800], labels[:800])
    np.save(tmp_path / "weights.npy", np.vstack([victim.coef_.T, victim.intercept_]))
    np.save(tmp_path / "known.npy", rows[800:1300])
    np.save(tmp_path / "unseen.npy", rows[1300:])
    command = shlex.join([sys.executable, "-c", ORACLE, str(tmp_path / "weights.npy")])
    data = ["--data", tmp_path / "known.npy", "--holdout", tmp_path / "unseen.npy", "--out", tmp_path / "copy.onnx"]
    report = run("extract", "--oracle-command", command, "--access", "label", "--budget", "3000", *data)
    agreement = np.mean(outputs(tmp_path / "copy.onnx", rows[1300:]).argmax(1) == victim.predict(rows[1300:]))
    assert agreement > 0.9
    assert report["agreement"]["share"] == pytest.approx(agreement, abs=0.003)


def test_sums_between_convolutions_with_channels_first_are_onnxruntimes(tmp_path):
    """A bias added apart, a residual sum and a scale for each line, which are all moved inside the transposes."""
    random = np.random.default_rng(0)
    shapes = {"a": (16, 3, 3, 3), "bias": (16, 1, 1), "b": (16, 16, 3, 3), "lines": (6, 1), "c": (96, 2)}
    steps = ["Conv input a", "Add 0 bias", "Relu 1", "Conv 2 b", "Add 3 2", "Relu 4", "Div 5 lines", "Sub bias 6"]
    nodes = [
        onnx.helper.make_node(name, inputs, [str(index)], **({"pads": [1] * 4} if name == "Conv" else {}))
        for index, (name, *inputs) in enumerate(map(str.split, steps))
    ]
    nodes += [
        onnx.helper.make_node("MaxPool", ["7"], ["8"], kernel_shape=[1, 8]),
        onnx.helper.make_node("Flatten", ["8"], ["9"]),
        onnx.helper.make_node("MatMul", ["9", "c"], ["output"]),
    ]
    ends = [
        [onnx.helper.make_tensor_value_info(name, 1, own)]
        for name, own in [("input", [1, 3, 6, 8]), ("output", [1, 2])]
    ]
    weights = [onnx.numpy_helper.from_array(random.normal(size=own).astype("f4"), name) for name, own in shapes.items()]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "g", *ends, weights),
        ir_version=9,
        opset_imports=[onnx.helper.make_opsetid("", 17)],
    )
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "rows.npy", rows := random.normal(size=(20, 3, 6, 8)))
    run("predict", tmp_path / "model.onnx", "--data", tmp_path / "rows.npy", "--out", tmp_path / "out.npy")
    expected = outputs(tmp_path / "model.onnx", rows)
    assert abs(np.load(tmp_path / "out.npy") - expected).max() < 1e-5 * np.ptp(expected)
    text = subprocess.check_output([PROGRAM, "inspect", tmp_path / "model.onnx"], text=True)
    assert "network of 3 layers" in text
