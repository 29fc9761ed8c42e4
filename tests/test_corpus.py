"""Other people's networks, against their runtimes' outputs and what is known of their training."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "bench"))
import litert  # noqa: E402

PROGRAM = ROOT / "target/release/weightspill"
CORPUS = Path(os.environ.get("WEIGHTSPILL_CORPUS", "missing"))
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs WEIGHTSPILL_CORPUS")

SAME_AS = {"resnet8": "resnet8_float", "kws_model_data": "kws_int8", "magic_wand_model_data": "magic_wand"}
MODELS = [
    path.name
    for path in sorted(CORPUS.glob("models/*/*"))
    if path.parent.name not in ("refuse", "libsvm") and path.stem != "treecl2"
]
MNIST = CORPUS / "datasets/mnist"


def find(name):
    return next(CORPUS.glob(f"models/*/{name}"), None)


def run(*arguments):
    return subprocess.run([PROGRAM, *arguments, "--format", "json"], capture_output=True, text=True)


def finding(check, *arguments):
    return json.loads(run("audit", *arguments, "--only", check).stdout)["findings"][0]


def predict(model, rows, folder, *flags):
    np.save(folder / "rows.npy", rows.astype(np.float32))
    result = run("predict", model, "--data", folder / "rows.npy", "--out", folder / "out.npy", *flags)
    assert result.returncode == 0, result.stderr
    return np.load(folder / "out.npy")


def grids(path, logits):
    """The input's and the output's, from the schema, since LiteRT will not open every model."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph, codes = model.subgraphs[0], [max(c.builtinCode, c.deprecatedBuiltinCode) for c in model.operatorCodes]
    softmaxes = [op for op in graph.operators if codes[op.opcodeIndex] == schema.BuiltinOperator.SOFTMAX]
    for index in (graph.inputs[0], softmaxes[-1].inputs[0] if logits else graph.outputs[0]):
        tensor = graph.tensors[index]
        is_float = tensor.type == schema.TensorType.FLOAT32
        yield {"quantization": (0, 0) if is_float else (tensor.quantization.scale[0], tensor.quantization.zeroPoint[0])}


@pytest.mark.parametrize("name", MODELS)
def test_predictions_are_the_runtimes(name, tmp_path):
    stem = SAME_AS.get(Path(name).stem, Path(name).stem)
    cases = np.load(CORPUS / f"expected/{stem}.npz")
    logits = "logits" in cases
    rows, expected, step = cases["input"], cases["logits" if logits else "output"], 0
    if tflite := find(f"{stem}.tflite"):
        given, output = grids(tflite, logits)
        rows, expected, step = litert.real(rows, given), litert.real(expected, output), output["quantization"][0]

    ours = predict(find(name), rows, tmp_path, *["--logits"] * logits)

    errors = abs(ours.reshape(expected.shape) - expected)
    if step:
        assert np.mean(errors < 2.01 * step) >= 0.99
    else:
        is_hybrid = stem == "kws_float32"
        assert errors.max() <= (0.02 if is_hybrid else 1e-4) * np.ptp(expected)


@pytest.mark.parametrize("name", ["resnet8_int8.tflite", "mnist_cnn_int8.tflite", "trained_lstm_int8.tflite"])
def test_real_images_get_the_reference_kernels_class(name, tmp_path):
    if name.startswith("resnet"):
        images = np.load(CORPUS / "datasets/cifar10/test.npz")["x"][:500]
    else:
        pixels = gzip.decompress((MNIST / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
        images = np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)[:500] / 255
    images = images.astype(np.float32)
    expected, _ = litert.run(find(name), images, "BUILTIN_REF")

    assert np.mean(predict(find(name), images, tmp_path).argmax(1) == expected.argmax(1)) >= 0.99


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("audio_preprocessor_int8.tflite", "SignalWindow"),
        ("person_detect_vela.tflite", "ethos-u"),
        ("libsvm_precomputed.model", "precomputed"),
    ],
)
def test_what_cannot_be_run_is_refused_with_its_cause(name, cause):
    audited = run("audit", find(name), "--deny", "hyperparameters")
    findings = json.loads(audited.stdout)["findings"]
    assert audited.returncode == 1 and cause in findings[0]["summary"]
    assert all(found["verdict"] != "resisted" for found in findings)
    inspected = run("inspect", find(name))
    assert inspected.returncode == 0 and cause in inspected.stdout


def test_a_keras_file_discloses_its_training_and_its_export_does_not():
    found = finding("disclosure", find("resnet8.h5"))
    assert found["verdict"] == "leaks"
    assert "l2 = 0.0001" in found["summary"] and "6.6368" in found["summary"]
    assert finding("disclosure", find("resnet8_int8.tflite"))["verdict"] == "resisted"


@pytest.mark.parametrize(
    "name",
    ["mnist_cnn_fp32.tflite", "mnist_cnn_int8.tflite", "trained_lstm.tflite", "mnist_cntk.onnx", "mnist_pytorch.onnx"],
)
def test_mnist_networks_with_no_penalty_are_inconclusive(name):
    train = ["--train", MNIST / "train-images-idx3-ubyte.gz", "--input-scale", "1/255"]
    found = finding("hyperparameters", find(name), *train)
    assert found["verdict"] == "inconclusive" and "not stationary" in found["summary"]


@pytest.mark.parametrize("name", ["hello_world_float.tflite", "hello_world_int8.tflite", "microflow_sine.tflite"])
def test_sine_networks_with_no_penalty_are_inconclusive(name, tmp_path):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (1000, 1))
    np.savez(tmp_path / "sine.npz", x=angles, y=np.sin(angles[:, 0]))
    assert finding("hyperparameters", find(name), "--train", tmp_path / "sine.npz")["verdict"] == "inconclusive"


def test_a_network_trained_with_augmentation_is_inconclusive():
    found = finding("hyperparameters", find("resnet8_int8.tflite"), "--train", CORPUS / "datasets/cifar10/train_0.npz")
    assert found["verdict"] == "inconclusive" and "not stationary" in found["summary"]
