"""Train a seeded grid of small Keras and PyTorch networks, as cases for `network_accuracy.py`.

The seed fixes every network's data, size, optimiser, epochs and decay. Each is exported in float and in int8: Keras
to TFLite, and PyTorch to ONNX. A fifth of them are controls, with no penalty or with AdamW's decoupled decay.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import itertools
import json
import logging
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.preprocessing import scale

Array = NDArray[Any]

KINDS = ["dense", "deep", "head", "conv"]
DECAYS = [1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
# Without and with a cosine schedule.
OPTIMISERS = ["adam", "adam-cosine", "sgd", "sgd-cosine"]


@dataclass(frozen=True)
class Recipe:
    framework: str
    kind: str
    data: str
    width: int
    optimiser: str
    batch: int
    epochs: int
    decay: float  # Keras's l2 or PyTorch's weight_decay
    decoupled: bool
    seed: int
    spread: float = 0  # of the first weights, in PyTorch; zero for its default

    @property
    def rate(self) -> float:
        return {"adam": 1e-3, "adam-cosine": 5e-3, "sgd": 0.01, "sgd-cosine": 0.05}[self.optimiser]


def grid(seed: int) -> Iterator[Recipe]:
    rng = np.random.default_rng(seed)
    penalised = [(kind, decay, False) for kind, decay in itertools.product(KINDS, DECAYS)]
    controls = [*((kind, 0.0, False) for kind in KINDS), ("dense", 1e-2, True), ("conv", 1e-1, True)]
    for framework, (kind, decay, decoupled) in itertools.product(["keras", "pytorch"], penalised + controls):
        data = "digits" if kind in ("conv", "head") else str(rng.choice(["digits", "two-class", "regression"]))
        optimiser = str(rng.choice(OPTIMISERS[:2] if decoupled else OPTIMISERS))
        width, batch, epochs = (int(rng.choice(options)) for options in ([24, 32, 48], [32, 64], [150, 250]))
        epochs = epochs // 2 if kind == "conv" else epochs
        yield Recipe(framework, kind, data, width, optimiser, batch, epochs, decay, decoupled, int(rng.integers(2**31)))


def decoys(seed: int, count: int) -> Iterator[Recipe]:
    """Networks with no penalty, trained briefly from small weights, which is when they look most as if they had one."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        kind, data = str(rng.choice(KINDS)), str(rng.choice(["digits", "two-class", "regression"]))
        data, optimiser = "digits" if kind == "conv" else data, str(rng.choice(OPTIMISERS + OPTIMISERS[2:]))
        width, batch, epochs = (int(rng.choice(options)) for options in ([16, 32, 64], [32, 64], [3, 10, 30, 100]))
        spread, own_seed = float(rng.choice([0, 0.05, 0.01])), int(rng.integers(2**31))
        yield Recipe("pytorch", kind, data, width, optimiser, batch, epochs, 0, False, own_seed, spread)


def load(recipe: Recipe) -> tuple[Array, Array, int]:
    """Rows, labels and the number of outputs."""
    if recipe.data == "digits":
        x, y = datasets.load_digits(return_X_y=True)
        kept = np.random.default_rng(recipe.seed).permutation(len(y))[:1408]
        return (x[kept] / 16).astype(np.float32), y[kept], 10
    if recipe.data == "two-class":
        x, y = datasets.make_classification(1280, 20, n_informative=10, class_sep=1.5, random_state=recipe.seed)
        return scale(x).astype(np.float32), y, 1
    x, y = datasets.make_friedman1(1280, 10, noise=1, random_state=recipe.seed)
    return scale(x).astype(np.float32), scale(y).astype(np.float32), 1


def train_keras(recipe: Recipe, x: Array, y: Array, outputs: int) -> Any:
    import keras

    keras.utils.set_random_seed(recipe.seed)
    layers = keras.layers
    penalty = (
        {"kernel_regularizer": keras.regularizers.l2(recipe.decay)} if recipe.decay and not recipe.decoupled else {}
    )
    body = {
        "dense": lambda: [layers.Dense(recipe.width, "relu", **penalty)],
        "deep": lambda: [layers.Dense(size, "relu", **penalty) for size in (recipe.width, recipe.width // 2)],
        "head": lambda: [layers.Dense(2 * recipe.width, "relu", trainable=False)],
        "conv": lambda: [
            layers.Reshape((8, 8, 1)),
            layers.Conv2D(8, 3, padding="same", activation="relu", **penalty),
            layers.MaxPool2D(),
            layers.Conv2D(recipe.width // 2, 3, activation="relu", **penalty),
            layers.Flatten(),
        ],
    }[recipe.kind]()
    link, loss = {
        "digits": ("softmax", "sparse_categorical_crossentropy"),
        "two-class": ("sigmoid", "binary_crossentropy"),
        "regression": (None, "mse"),
    }[recipe.data]
    model = keras.Sequential([keras.Input(x.shape[1:]), *body, layers.Dense(outputs, link, **penalty)])
    steps = len(y) // recipe.batch
    cosine = keras.optimizers.schedules.CosineDecay(recipe.rate, steps * recipe.epochs)
    rate = cosine if recipe.optimiser.endswith("cosine") else recipe.rate
    if recipe.optimiser.startswith("sgd"):
        optimiser = keras.optimizers.SGD(rate, momentum=0.9)
    else:
        optimiser = keras.optimizers.Adam(rate, weight_decay=recipe.decay if recipe.decoupled else None)
    model.compile(optimiser, loss, steps_per_execution=steps)
    # Every epoch's order laid end to end, since starting an epoch costs more than running one this small.
    rng = np.random.default_rng(recipe.seed)
    order = np.concatenate([rng.permutation(len(y)) for _ in range(recipe.epochs)])
    model.fit(x[order], y[order], recipe.batch, shuffle=False, verbose=0)
    return model


def to_tflite(model: Any, calibration: Array | None) -> bytes:
    """Float, or with rows to calibrate on, int8 throughout."""
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in calibration[:300])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        return bytes(converter.convert())


def train_pytorch(recipe: Recipe, x: Array, y: Array, outputs: int) -> Any:
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(recipe.seed)
    inputs, width, half = x.shape[1], recipe.width, recipe.width // 2
    layers = {
        "dense": lambda: [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs)],
        "deep": lambda: [
            nn.Linear(inputs, width),
            nn.ReLU(),
            nn.Linear(width, half),
            nn.ReLU(),
            nn.Linear(half, outputs),
        ],
        "head": lambda: [nn.Linear(inputs, 2 * width).requires_grad_(False), nn.ReLU(), nn.Linear(2 * width, outputs)],
        "conv": lambda: [
            *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, half, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * half, outputs)),
        ],
    }[recipe.kind]()
    model = nn.Sequential(*layers)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained if recipe.spread else []:
        nn.init.normal_(parameter, std=recipe.spread)
    optimiser: Any
    if recipe.optimiser.startswith("sgd"):
        optimiser = torch.optim.SGD(trained, recipe.rate, momentum=0.9, weight_decay=recipe.decay)
    else:
        optimiser = torch.optim.Adam(
            trained, recipe.rate, weight_decay=recipe.decay, decoupled_weight_decay=recipe.decoupled
        )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.epochs)
    loss = {"digits": nn.CrossEntropyLoss, "two-class": nn.BCEWithLogitsLoss, "regression": nn.MSELoss}[recipe.data]()
    rows, labels = torch.tensor(x), torch.tensor(y) if outputs > 1 else torch.tensor(y).float()[:, None]
    for _ in range(recipe.epochs):
        for batch in torch.split(torch.randperm(len(y)), recipe.batch):
            optimiser.zero_grad()
            loss(model(rows[batch]), labels[batch]).backward()
            optimiser.step()
        if recipe.optimiser.endswith("cosine"):
            schedule.step()
    return model.eval()


def write_onnx(model: Any, x: Array, float_path: Path, int8_path: Path) -> None:
    import torch
    from onnxruntime import quantization

    torch.onnx.export(model, (torch.tensor(x[:1]),), float_path, input_names=["x"], external_data=False, verbose=False)

    class Rows(quantization.CalibrationDataReader):
        remaining = ({"x": row[None]} for row in x[:300])

        def get_next(self) -> dict[str, Array] | None:
            return next(self.remaining, None)

    quantization.quantize_static(float_path, int8_path, Rows(), per_channel=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--decoys", type=int, metavar="N", help="instead, train N with no penalty for a few epochs")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for index, recipe in enumerate(decoys(args.seed, args.decoys) if args.decoys else grid(args.seed)):
        folder = args.out / f"{index:02}-{recipe.framework}-{recipe.kind}"
        folder.mkdir(parents=True, exist_ok=True)
        x, y, outputs = load(recipe)
        np.savez(folder / "train.npz", x=x, y=y)
        if recipe.framework == "keras":
            model = train_keras(recipe, x, y, outputs)
            (folder / "float.tflite").write_bytes(to_tflite(model, None))
            (folder / "int8.tflite").write_bytes(to_tflite(model, x))
        else:
            write_onnx(train_pytorch(recipe, x, y, outputs), x, folder / "float.onnx", folder / "int8.onnx")
        (folder / "recipe.json").write_text(json.dumps(asdict(recipe)))


if __name__ == "__main__":
    main()
