"""Hardened files load in their own runtimes, and score there as `harden` said they would."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from liblinear import liblinearutil
from libsvm import svmutil
from safetensors.numpy import load_file
from skl2onnx import to_onnx
from sklearn.datasets import load_svmlight_file, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sklearn.svm import SVC

ROOT = Path(__file__).parents[1]
PROGRAM, FIXTURES = ROOT / "target/release/weightspill", ROOT / "tests/fixtures"
NETWORKS = FIXTURES / "networks"
DECOY, ROUND, STRIP = ["--defence", "decoy"], ["--bits", "5"], ["--defence", "strip"]


def run(*arguments):
    return json.loads(subprocess.check_output([PROGRAM, *arguments, "--format", "json"]))


def harden(folder, model, data, *flags):
    (folder / "secret").write_text("a secret for the tests")
    out = folder / f"hardened{model.suffix}"
    given = ["--train", data, "--holdout", data, "--secret-file", folder / "secret"]
    return out, run("harden", model, *given, "--out", out, *flags)


def predicted(folder, model, data, *flags):
    run("predict", model, "--data", data, "--out", folder / "out.npy", *flags)
    return np.load(folder / "out.npy")


def in_onnxruntime(path, x):
    session = onnxruntime.InferenceSession(path)
    (given,) = session.get_inputs()
    x = x.astype("f8" if "double" in given.type else "f4")
    x = np.moveaxis(x, -1, 1) if list(x.shape[1:]) != given.shape[1:] else x
    results = [session.run(None, {given.name: row[None]})[-1][0] for row in x]
    return np.array([list(one.values()) if isinstance(one, dict) else np.ravel(one) for one in results])


def in_litert(path, x):
    runtime = Interpreter(str(path))
    runtime.allocate_tensors()
    (given,), (result,), rows = runtime.get_input_details(), runtime.get_output_details(), []
    (step, zero), (out_step, out_zero) = given["quantization"], result["quantization"]
    for row in x.reshape(len(x), *given["shape"]):
        if step:
            row = np.clip(np.rint(row / step + zero), np.iinfo(given["dtype"]).min, np.iinfo(given["dtype"]).max)
        runtime.set_tensor(given["index"], row.astype(given["dtype"]))
        runtime.invoke()
        rows.append((runtime.get_tensor(result["index"]).ravel().astype("f8") - out_zero) * (out_step or 1))
    return np.array(rows)


def table(name):
    rows = pd.read_csv(FIXTURES / name)
    return rows.iloc[:, :-1].to_numpy(), rows.iloc[:, -1].to_numpy()


@pytest.mark.parametrize("flags", [DECOY, ROUND, STRIP])
@pytest.mark.parametrize("name", ["ridge_f64", "lasso", "logistic_scaled", "softmax", "one_against_rest", "svc"])
def test_scikit_learns_onnx(tmp_path, name, flags):
    case = next(case for case in json.loads((FIXTURES / "cases.json").read_text()) if case["model"] == f"{name}.onnx")
    model, data = FIXTURES / case["model"], FIXTURES / case["data"]
    (out, report), (x, y) = harden(tmp_path, model, data, *flags), table(case["data"])
    onnx.checker.check_model(onnx.load(out))
    outputs, said = in_onnxruntime(out, x), report["cost"]["after"]
    assert np.allclose(outputs, predicted(tmp_path, out, data), atol=1e-4)
    assert np.allclose(outputs, in_onnxruntime(model, x), atol=1e-5) == (flags == STRIP)
    if said["accuracy"] is None:
        assert np.mean((outputs[:, 0] - y) ** 2) == pytest.approx(said["loss"], rel=1e-4)
    elif name in ("logistic_scaled", "softmax"):
        assert log_loss(y, outputs / outputs.sum(axis=1, keepdims=True)) == pytest.approx(said["loss"], rel=1e-4)


@pytest.mark.parametrize("build", [LogisticRegression, lambda C: SVC(C=C, gamma=0.1, tol=1e-7)])
def test_a_decoy_is_what_scikit_learn_trains_at_the_value_it_shows(tmp_path, build):
    x, y = load_wine(return_X_y=True)
    x, model, data = scale(x)[:, :4].astype("f4"), tmp_path / "model.onnx", tmp_path / "rows.npz"
    model.write_bytes(to_onnx(build(C=0.3).fit(x, y), x[:1]).SerializeToString())
    np.savez(data, x=x, y=y)
    out, report = harden(tmp_path, model, data, *DECOY)
    shown = report["after"][0]["details"]["parameters"]["scikit-learn"]["C"]["estimate"]
    assert not 0.15 < shown < 0.6 and report["after"][0]["verdict"] == "resisted"
    (tmp_path / "own.onnx").write_bytes(to_onnx(build(C=shown).fit(x, y), x[:1]).SerializeToString())
    assert np.allclose(in_onnxruntime(out, x), in_onnxruntime(tmp_path / "own.onnx", x), atol=0.01)


@pytest.mark.parametrize(
    ("name", "data", "flags"),
    [
        ("keras_classes.tflite", "classes", DECOY),
        ("keras_classes.tflite", "classes", ["--defence", "noise"]),
        ("digits_head.tflite", "digits", DECOY),
        ("digits_dense.tflite", "digits", DECOY),
        ("digits_conv.tflite", "digits", ROUND),
        ("digits_conv.tflite", "digits", STRIP),
        ("torch_classes.onnx", "classes", DECOY),
    ],
)
def test_a_classifier_scores_as_predicted(tmp_path, name, data, flags):
    rows, divisor = np.load(NETWORKS / f"{data}.npz"), 16 if data == "digits" else 1
    out, report = harden(tmp_path, NETWORKS / name, NETWORKS / f"{data}.npz", *flags, "--input-scale", f"1/{divisor}")
    outputs = (in_litert if name.endswith("tflite") else in_onnxruntime)(out, rows["x"] / divisor)
    assert np.mean(outputs.argmax(axis=1) == rows["y"]) == pytest.approx(report["cost"]["after"]["accuracy"], abs=0.005)
    assert report["cost"]["after"]["accuracy"] > report["cost"]["before"]["accuracy"] - 0.05


@pytest.mark.parametrize("flags", [ROUND, STRIP])
@pytest.mark.parametrize(
    "name",
    [f"image_{kind}.tflite" for kind in ("float", "float16", "hybrid", "int8", "uint8")]
    + ["image_torch.onnx", "image_keras.onnx", "image_external.onnx", "image.h5", "image.keras", "sequence.keras"],
)
def test_every_kind_of_network_file(tmp_path, name, flags):
    model, out, data = NETWORKS / name, tmp_path / name, NETWORKS / f"{name.split('.')[0].split('_')[0]}.npz"
    run("harden", model, "--out", out, *flags)
    x, ours = np.load(data)["x"], predicted(tmp_path, out, data)
    assert np.array_equal(ours, predicted(tmp_path, model, data)) == (flags == STRIP)
    if model.suffix in (".h5", ".keras"):
        loaded = pytest.importorskip("keras").saving.load_model(out)
        assert not loaded.losses and not getattr(loaded, "compiled", False)
        outputs = loaded.predict(x, verbose=0)
    else:
        outputs = (in_litert if model.suffix == ".tflite" else in_onnxruntime)(out, x)
    assert np.allclose(outputs, ours, atol=0.03 if "int8" in name or "hybrid" in name else 1e-4)


@pytest.mark.parametrize("flags", [DECOY, ["--decimals", "2"]])
def test_libsvm_and_liblinear(tmp_path, flags):
    cases = json.loads((FIXTURES / "cases.json").read_text())
    for name, load, predict in [
        ("libsvm.model", svmutil.svm_load_model, svmutil.svm_predict),
        ("liblinear.model", liblinearutil.load_model, liblinearutil.predict),
    ]:
        data = FIXTURES / next(case["data"] for case in cases if case["model"] == name)
        (out, report), (x, y) = harden(tmp_path, FIXTURES / name, data, *flags), load_svmlight_file(data)
        _, (accuracy, *_), scores = predict(y, x.toarray(), load(str(out)), "-q")
        assert accuracy / 100 == pytest.approx(report["cost"]["after"]["accuracy"])
        assert np.allclose(scores, predicted(tmp_path, out, data))


def test_bare_weights_keep_their_types_and_lose_their_settings(tmp_path):
    (x, y), data = table("two.csv"), FIXTURES / "two.csv"
    fitted, model = LogisticRegression(C=0.2, tol=1e-10).fit(x, y), tmp_path / "model.npz"
    np.savez(model, coef_=fitted.coef_.astype("f4"), intercept_=fitted.intercept_, C=0.2, X_train=x, note="kept")
    arrays = np.load(harden(tmp_path, model, data, *DECOY)[0])
    assert {key: (value.dtype.str, value.shape) for key, value in arrays.items()} == {
        "coef_": ("<f4", fitted.coef_.shape),
        "intercept_": ("<f8", (1,)),
        "note": ("<U4", ()),
    }
    out, _ = harden(tmp_path, FIXTURES / "softmax.safetensors", FIXTURES / "three.csv", "--decimals", "1")
    for key, plain in load_file(FIXTURES / "softmax.safetensors").items():
        assert np.allclose(load_file(out)[key], plain.round(1))


def test_a_dead_unit_whose_bias_fills_its_integers_is_tuned_and_written_back(tmp_path):
    """The converter gives such a unit the least scale at which its bias fits, and its weights round to nothing."""
    model = flatbuffer_utils.read_model(str(NETWORKS / "digits_dense.tflite"))
    graph = model.subgraphs[0]
    weights, biases = next(own.inputs[1:3] for own in graph.operators if len(own.inputs) == 3)
    for index, kind, row in [(weights, "i1", [1]), (biases, "<i4", [-(2**30)])]:
        tensor = graph.tensors[index]
        values = np.array(model.buffers[tensor.buffer].data).view(kind).reshape(tensor.shape)
        values[0], tensor.quantization.scale = row[0], np.array(tensor.quantization.scale)
        tensor.quantization.scale[0] *= 1e-5
        model.buffers[tensor.buffer].data = values.ravel().view("u1")
    flatbuffer_utils.write_model(model, str(tmp_path / "dead.tflite"))
    flags = ["--input-scale", "1/16", "--defence", "past", "--lambda", "1e-4", "--epochs", "1"]
    out, _ = harden(tmp_path, tmp_path / "dead.tflite", NETWORKS / "digits.npz", *flags)
    rows = np.load(NETWORKS / "digits.npz")
    assert (in_litert(out, rows["x"] / 16).reshape(len(rows["y"]), -1).argmax(axis=1) == rows["y"]).mean() > 0.8
