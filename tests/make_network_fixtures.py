"""Write fixtures/networks/: small networks from Keras, PyTorch and emlearn, with their own runtimes' answers.

It needs the packages in .ci/requirements-full.txt, and binutils for the firmware images.
"""

import contextlib
import json
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import emlearn
import keras
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import tensorflow as tf
import torch
from keras import layers
from sklearn import datasets
from sklearn.neural_network import MLPClassifier
from torch import nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
import litert
import make_networks

OUT = Path(__file__).with_name("fixtures") / "networks"
OUT.mkdir(exist_ok=True)
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
keras.utils.set_random_seed(0)
torch.manual_seed(0)
rng = np.random.default_rng(0)
outputs, gradients, decays = [], [], []


def listed(values):
    return [float(f"{value:.7g}") for value in np.ravel(values)]


def expect(model, data, values, step=0.0, share=1e-4):
    """Outputs must be within two steps, or for floats within this share of their range."""
    outputs.append({"model": model, "data": data, "values": listed(values), "step": step, "share": share})


def convert(model, kind, rows):
    """Keras to TFLite, for a batch of one."""
    fixed = keras.Input(batch_shape=(1, *rows.shape[1:]))
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(fixed, model(fixed)))
    converter.optimizations = [] if kind == "float" else [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "uint8"):
        converter.representative_dataset = lambda: ([row[None]] for row in rows)
        converter.inference_input_type = converter.inference_output_type = getattr(tf, kind)
    return converter.convert()


def save_keras(name, model, rows, kinds):
    for weight in model.weights:
        if weight.name != "kernel" and weight.dtype == "float32":
            weight.assign(weight + rng.uniform(0, 0.3, weight.shape).astype(np.float32))
    np.savez(OUT / f"{name}.npz", x=rows, y=np.arange(len(rows)) % 3)
    for suffix in ("keras", "h5"):
        model.save(OUT / f"{name}.{suffix}")
        expect(f"{name}.{suffix}", f"{name}.npz", model(rows))
    for kind in kinds:
        path = OUT / f"{name}_{kind}.tflite"
        path.write_bytes(convert(model, kind, rows))
        expect(
            path.name, f"{name}.npz", *litert.run(path, rows, "BUILTIN_REF"), share=0.02 if kind == "hybrid" else 1e-4
        )


def export(name, module, rows, batch=1, **options):
    torch.onnx.export(
        module.eval(), (torch.tensor(rows[:batch]),), OUT / name, input_names=["x"], verbose=False, **options
    )
    # The exporter records this machine's paths in each node.
    proto = onnx.load(OUT / name, load_external_data=False)
    for part in [
        proto.graph,
        *proto.graph.node,
        *proto.graph.value_info,
        *proto.graph.input,
        *proto.graph.output,
        *proto.graph.initializer,
    ]:
        part.ClearField("metadata_props")
    onnx.save(proto, OUT / name)


def run_onnx(name, rows):
    session = onnxruntime.InferenceSession(OUT / name)
    return [session.run(None, {"x": row[None]})[0] for row in rows]


class Function(nn.Module):
    """A function of its input and of some layers."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def keras_zoo():
    images = rng.uniform(0, 1, (8, 9, 8, 2)).astype(np.float32)
    x = given = keras.Input(images.shape[1:])
    x = layers.Conv2D(5, (3, 2), padding="same", kernel_regularizer=keras.regularizers.l2(0.004))(
        layers.Rescaling(2, -1)(x)
    )
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    x = layers.Add()([x, layers.DepthwiseConv2D(3, padding="same", activation="tanh")(x)])
    wide = layers.SeparableConv2D(4, 3, strides=2, padding="same", depth_multiplier=2)(x)
    x = layers.Concatenate()([layers.LeakyReLU(0.1)(wide), layers.AveragePooling2D(3, 2, "same")(x)])
    x = keras.Sequential(
        [layers.ZeroPadding2D(((1, 0), (0, 1))), layers.MaxPooling2D(2), layers.Conv2D(32, 2, activation="relu")]
    )(x)
    model = keras.Model(given, layers.Dense(3, "softmax")(layers.Dropout(0.25)(layers.GlobalAveragePooling2D()(x))))
    model.compile(keras.optimizers.Adam(0.002), "sparse_categorical_crossentropy")
    model.optimizer.build(model.trainable_variables[:1])
    save_keras("image", model, images, ["float", "float16", "hybrid", "int8", "uint8"])

    signals = rng.normal(size=(8, 12, 3)).astype(np.float32)
    front = [
        keras.Input(signals.shape[1:]),
        layers.Conv1D(4, 3, padding="causal", dilation_rate=2),
        layers.MaxPooling1D(2),
    ]
    recurrent = [layers.LSTM(5, return_sequences=True), layers.LSTM(4), layers.Dense(3)]
    save_keras("sequence", keras.Sequential(front + recurrent), signals, [])
    plain = [
        keras.Input(signals.shape[1:]),
        layers.Conv1D(4, 3, strides=2),
        layers.Permute((2, 1)),
        layers.Flatten(),
        layers.Dense(3, "sigmoid"),
    ]
    save_keras("signal", keras.Sequential(plain), signals, ["float", "int8"])

    module = Function(lambda x, lstm, last: last(lstm(x)[0][:, -1]), nn.LSTM(3, 5, batch_first=True), nn.Linear(5, 3))
    export("sequence_lstm.onnx", module, signals, external_data=False)
    expect("sequence_lstm.onnx", "sequence.npz", run_onnx("sequence_lstm.onnx", signals))
    module = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(40, 3))
    export("signal_torch.onnx", module, signals.transpose(0, 2, 1), external_data=False)
    steps = pd.DataFrame(signals.reshape(-1, 3), columns=["ax", "ay", "az"])
    steps.assign(take=np.arange(96) // 24, label=0).to_csv(OUT / "log.csv", index=False)
    outputs.append(
        {
            "model": "signal_torch.onnx",
            "data": "log.csv",
            "flags": ["--window", "12", "--recording", "take"],
            "step": 0,
            "share": 1e-4,
            "values": listed(run_onnx("signal_torch.onnx", signals.transpose(0, 2, 1))),
        }
    )

    # These take channels first, and are given channels last.
    turned = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    module = nn.Sequential(
        nn.Conv2d(2, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(96, 3), nn.LogSoftmax(1)
    )
    export("image_external.onnx", module, turned, external_data=True)
    export("image_torch.onnx", module, turned, external_data=False)
    with tempfile.TemporaryDirectory() as folder:
        make_networks.write_onnx(module[:-1], turned, Path(folder) / "float.onnx", Path(folder) / "int8.onnx")
        proto = onnx.load(Path(folder) / "int8.onnx")
    for part in [proto.graph, *proto.graph.node]:
        part.ClearField("metadata_props")
    onnx.save(proto, OUT / "image_qdq.onnx")
    for name in ("image_external.onnx", "image_torch.onnx", "image_qdq.onnx"):
        expect(name, "image.npz", run_onnx(name, turned), share=0.02 if "qdq" in name else 1e-4)


def operator_gradients():
    """Each operator after a convolution, so that the gradient in those weights passes through it."""
    norm = nn.BatchNorm2d(4)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2), norm.weight.data.normal_(), norm.bias.data.normal_()
    cases = {
        "dense": (lambda x, dense: dense(x), nn.Linear(5, 19)),
        "convolution": (lambda x, conv: conv(x), nn.Conv2d(4, 35, (3, 2), stride=(2, 1), padding=(1, 2))),
        "dilated_convolution": (lambda x, conv: conv(x), nn.Conv2d(4, 70, 2, dilation=(3, 4))),
        "depthwise": (lambda x, conv: conv(x), nn.Conv2d(4, 20, 3, stride=2, padding=1, groups=4)),
        "max_pool": (lambda x: functional.max_pool2d(x, 3, 2, 1),),
        "max_pool_rounded_up": (lambda x: functional.max_pool2d(x, 2, ceil_mode=True),),
        "average_pool": (lambda x: functional.avg_pool2d(x, 3, 2, 1),),
        "average_pool_inside": (lambda x: functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False),),
        "mean": (lambda x: x.mean((2, 3)) * x.mean((1, 2))[:, :4],),
        "arithmetic": (lambda x: (x + x[:, :1]) * (2 - x) / (3 + x.sigmoid()),),
        "pad": (lambda x: functional.pad(x, (1, 0, 0, 2)),),
        "reshape_transpose": (lambda x: x.reshape(-1, 2, 12, 5).permute(0, 3, 1, 2),),
        "slice_concatenate": (lambda x: torch.cat([x[:, 1:3, ::2, -3:], x[:, :1, 1:4, :3]], 1),),
        "batch_norm": (lambda x, norm: norm(x.tanh()), norm),
        "relu": (lambda x: functional.relu(x) + functional.relu6(9 * x) + functional.leaky_relu(x, 0.2),),
        "softmax": (lambda x: x.softmax(-1) + x.log_softmax(-1),),
        "quantise": (lambda x: torch.fake_quantize_per_tensor_affine(x, 0.006, 3, -128, 127),),
        "lstm": (lambda x, lstm: lstm(x[:, 0])[0], nn.LSTM(5, 3, batch_first=True)),
    }
    rows = np.round(rng.normal(size=(2, 2, 6, 5)), 2).astype(np.float32)
    for name, (function, *parts) in cases.items():
        module = nn.Sequential(nn.Conv2d(2, 4, 1), Function(function, *parts))
        export(f"op_{name}.onnx", module, rows, dynamo=False)
        if name == "quantise":
            # That exporter writes the scale and zero point as nodes, and every other as initialisers.
            proto = onnx.load(OUT / f"op_{name}.onnx")
            for node in [node for node in proto.graph.node if node.op_type == "Constant"]:
                node.attribute[0].t.name = node.output[0]
                proto.graph.initializer.append(node.attribute[0].t)
                proto.graph.node.remove(node)
            onnx.save(proto, OUT / f"op_{name}.onnx")
        x = torch.tensor(rows, requires_grad=True)
        y = module(x).flatten()
        (y * torch.sin(torch.arange(len(y)))).sum().backward()
        weights = [weight for key, weight in module.named_parameters() if "weight" in key and weight.dim() > 1]
        # These do not depend on how a tensor's axes are ordered.
        summaries = [listed([(weight * weight.grad).sum().item(), weight.grad.norm().item()]) for weight in weights]
        gradients.append(
            {
                "model": f"op_{name}.onnx",
                "x": listed(rows),
                "y": listed(y.detach()),
                "dx": listed(x.grad),
                "dw": summaries,
            }
        )


def weight_decay():
    """Convex models run to convergence check each framework's conversion. Networks check the rest."""
    table = pd.read_csv(OUT.with_name("three.csv"))
    x, classes = table.to_numpy()[:, :5].astype(np.float32), pd.factorize(table["target"], sort=True)[0]
    targets = {"classes": classes, "two": (classes == 0).astype(np.float32), "real": x[:, :2] ** 2}
    for name, y in targets.items():
        np.savez(OUT / f"{name}.npz", x=x, y=y)
    for data, width, link, loss, torch_loss in (
        ("classes", 3, "softmax", "sparse_categorical_crossentropy", nn.CrossEntropyLoss()),
        ("two", 1, "sigmoid", "binary_crossentropy", nn.BCEWithLogitsLoss()),
        ("real", 2, None, "mse", nn.MSELoss()),
    ):
        y = targets[data]
        model = keras.Sequential(
            [keras.Input((5,)), layers.Dense(width, link, kernel_regularizer=keras.regularizers.l2(0.03))]
        )
        model.compile(keras.optimizers.SGD(0.1, 0.9), loss)
        for _ in range(600):
            model.train_on_batch(x, y)
        (OUT / f"keras_{data}.tflite").write_bytes(convert(model, "float", x))
        decays.append([f"keras_{data}.tflite", f"{data}.npz", "keras", "l2", 0.03, 1e-3])
        module, labels = nn.Linear(5, width), torch.tensor(y.reshape(-1, 1) if width == 1 else y)
        optimiser = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9, weight_decay=0.05)
        for _ in range(600):
            optimiser.zero_grad()
            torch_loss(module(torch.tensor(x)), labels).backward()
            optimiser.step()
        export(f"torch_{data}.onnx", module, x, external_data=False)
        decays.append([f"torch_{data}.onnx", f"{data}.npz", "pytorch", "weight_decay", 0.05, 1e-3])

    x, y = datasets.load_digits(return_X_y=True)
    np.savez_compressed(OUT / "digits.npz", x=x[:640].astype(np.uint8).reshape(-1, 8, 8), y=y[:640].astype(np.uint8))
    x, y = (x[:640] / 16).astype(np.float32), y[:640]
    for name, kind, decay in (
        ("dense", "dense", 0.004),
        ("head", "head", 0.01),
        ("conv", "conv", 0.01),
        ("plain", "dense", 0),
    ):
        recipe = make_networks.Recipe("keras", kind, "digits", 24, "adam-cosine", 32, 300, decay, False, 0)
        (OUT / f"digits_{name}.tflite").write_bytes(
            make_networks.to_tflite(make_networks.train_keras(recipe, x, y, 10), x)
        )


def other_files():
    table = pd.read_csv(OUT.with_name("two.csv"))
    table.set_axis(table.index * 2 + 7).sample(frac=1, random_state=0).sort_index().to_parquet(
        OUT / "two.parquet", index=True
    )
    x, y = table.to_numpy()[:, :5], table["target"]
    network = MLPClassifier([4], "tanh", solver="lbfgs", alpha=0.8, max_iter=5000, random_state=0).fit(x, y)
    # The converter compiles in the current folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        source = emlearn.convert(network).save(name="wine")
    (OUT / "emlearn.h").write_text(source)
    expect("emlearn.h", "../two.csv", network.predict_proba(x)[:, 1])

    angles = rng.uniform(0, 6, (8, 1)).astype(np.float32)
    np.savez(OUT / "sine.npz", x=angles, y=np.sin(angles[:, 0]))
    (OUT / "sine.tflite").write_bytes(
        convert(keras.Sequential([layers.Dense(3, "relu"), layers.Dense(1)]), "int8", angles)
    )
    place = ["--rename-section", ".data=.rodata,alloc,load,readonly,data,contents", "--change-addresses", "0x0800fff0"]
    for target, suffix in (("elf32-little", "elf"), ("ihex", "hex")):
        subprocess.run(
            ["objcopy", "-I", "binary", "-O", target, *place, "sine.tflite", f"sine.{suffix}"], cwd=OUT, check=True
        )


def flattening():
    """Keras's export works out the shape at run time, and PyTorch's writes in the batch that it traced."""
    rows = np.load(OUT / "image.npz")["x"]
    model = keras.Sequential([layers.Conv2D(3, 3, strides=2), layers.Flatten(), layers.Dense(3)])
    expect("image_keras.onnx", "image.npz", model(rows))
    model.export(OUT / "image_keras.onnx", format="onnx", verbose=False)
    module = Function(lambda x, last: last(x.view(x.size(0), -1)), nn.Linear(rows[0].size, 3))
    expect("image_batch.onnx", "image.npz", module(torch.tensor(rows)).detach())
    export("image_batch.onnx", module, rows, batch=2, dynamo=False)


def decay_by_layer():
    digits, l2 = np.load(OUT / "digits.npz"), keras.regularizers.l2
    x, order = (
        digits["x"].reshape(-1, 64).astype(np.float32) / 16,
        np.concatenate([rng.permutation(640) for _ in range(300)]),
    )
    hidden = layers.Dense(24, "relu", kernel_regularizer=l2(0.02))
    model = keras.Sequential([keras.Input((64,)), hidden, layers.Dense(10, "softmax", kernel_regularizer=l2(0.002))])
    optimiser = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, len(order) // 32))
    model.compile(optimiser, "sparse_categorical_crossentropy", steps_per_execution=50)
    model.fit(x[order], digits["y"][order], 32, verbose=0)
    (OUT / "digits_by_layer.tflite").write_bytes(make_networks.to_tflite(model, x))


keras_zoo()
operator_gradients()
weight_decay()
other_files()
flattening()
decay_by_layer()
for name, entries in (("outputs", outputs), ("gradients", gradients), ("decays", decays)):
    (OUT / f"{name}.json").write_text(
        "[\n" + ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in entries) + "\n]\n"
    )
