"""Writes training.json: what PyTorch makes of each architecture, forwards, backwards and over a few optimiser steps.

Weights and rows are not stored. Both sides draw them from `pattern`, in our layout: images with their channels last,
and weights with their outputs last.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

STEPS = 3
SAMPLED = 24


def pattern(salt: int, *shape: int) -> Tensor:
    """From -1 to 1, by an integer hash of each place."""
    bits = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(salt * 0x9E3779B9 % 2**32)
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return torch.tensor((bits >> 8) / 2**23 - 1).reshape(shape)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


def activated(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU()]


def unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [convolution(inputs, outputs, size, stride, groups), *activated(outputs)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        second = [convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)]
        self.inner = nn.Sequential(*unit(inputs, outputs, 3, stride), *second)
        self.around = nn.Sequential(*([convolution(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)] * (stride - 1)))

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.inner(images) + self.around(images))


class Growing(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(*activated(inputs), *unit(inputs, 128, 1), convolution(128, 32, 3))

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([images, self.inner(images)], 1)


class Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(self.order)


def body(name: str, width: int) -> tuple[list[nn.Module], int]:
    """An image network up to its global pool, and its channels there."""
    layers: list[nn.Module] = []
    if name == "ds-cnn":
        layers = unit(width, 64, 3, 2)
        for _ in range(4):
            layers += unit(64, 64, 3, groups=64) + unit(64, 64, 1)
        return layers, 64
    if name == "vgg-11":
        for stage in ([64], [128], [256, 256], [512, 512], [512, 512]):
            for channels in stage:
                layers, width = layers + unit(width, channels, 3), channels
            layers.append(nn.MaxPool2d(2))
        return layers, width
    if name == "densenet-121":
        layers, width = [convolution(width, 64, 3)], 64
        for block, count in enumerate((6, 12, 24, 16)):
            if block:
                layers, width = (
                    [*layers, *activated(width), convolution(width, width // 2, 1), nn.AvgPool2d(2)],
                    width // 2,
                )
            layers, width = layers + [Growing(width + 32 * index) for index in range(count)], width + 32 * count
        return layers + activated(width), width
    widths = [16, 32, 64] if name == "resnet-8" else [64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Residual(inputs, outputs) for inputs, outputs in zip([widths[0], *widths], widths, strict=False)]
    return [*unit(width, widths[0], 3), *blocks], widths[-1]


def network(name: str, axes: list[int], outputs: int) -> nn.Sequential:
    """With the usual sizes of a recipe. It takes images with their channels last."""
    size = int(np.prod(axes))
    if name == "linear":
        return nn.Sequential(nn.Flatten(), nn.Linear(size, outputs))
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(size, 256), nn.ReLU(), nn.Linear(256, outputs))
    if name == "cnn":
        stages = [
            layer
            for pair in ((axes[2], 16), (16, 32))
            for layer in (nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        ]
        head = [nn.Linear(axes[0] // 4 * (axes[1] // 4) * 32, 128), nn.ReLU(), nn.Linear(128, outputs)]
        return nn.Sequential(Permute(0, 3, 1, 2), *stages, Permute(0, 2, 3, 1), nn.Flatten(), *head)
    layers, width = body(name, axes[2])
    return nn.Sequential(Permute(0, 3, 1, 2), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, outputs))


def fill(model: nn.Module) -> list[Tensor]:
    """Sets each layer's parameters, and gives its weights."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for index, layer in enumerate(layers):
        outputs, inputs, *window = layer.weight.shape
        ours = pattern(2 * index + 1, *window, inputs, outputs) * (3 * outputs / layer.weight.numel()) ** 0.5
        layer.weight.data = ours.permute(3, 2, 0, 1).contiguous() if window else ours.T.contiguous()
        if layer.bias is not None:
            layer.bias.data = 0.1 * pattern(2 * index + 2, outputs)
    return [layer.weight for layer in layers]


def vector(architecture: str, axes: list[int], outputs: int, rows: int, **stated: str | float) -> dict[str, Any]:
    usual = {"loss": "cross-entropy", "optimiser": "sgd", "rate": 0.01, "momentum": 0.9, "weight_decay": 0.0}
    training: dict[str, Any] = usual | {"schedule": "constant"} | stated
    model = network(architecture, axes, outputs).double()
    weights, inputs = fill(model), pattern(1000, rows, *axes).requires_grad_()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]

    # Before training, our batch normalisation changes nothing.
    for norm in norms:
        norm.running_var = torch.full((norm.num_features,), 1 - norm.eps, dtype=torch.float64)
    scores = model.eval()(inputs)
    (slopes,) = torch.autograd.grad(scores, inputs, pattern(1001, rows, outputs))
    for norm in norms:
        norm.reset_running_stats()

    shared, before = (
        {"lr": training["rate"], "weight_decay": training["weight_decay"]},
        [own.clone() for own in weights],
    )
    if training["optimiser"] == "sgd":
        optimiser: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), momentum=training["momentum"], **shared)
    else:
        optimiser = (torch.optim.Adam if training["optimiser"] == "adam" else torch.optim.AdamW)(
            model.parameters(), **shared
        )
    schedules = torch.optim.lr_scheduler
    makers: dict[str, Callable[[], torch.optim.lr_scheduler.LRScheduler]] = {
        "constant": lambda: schedules.MultiStepLR(optimiser, []),
        "cosine": lambda: schedules.CosineAnnealingLR(optimiser, STEPS),
        "step": lambda: schedules.MultiStepLR(optimiser, [2]),
    }
    schedule = makers[training["schedule"]]()
    classes = torch.arange(rows) % max(outputs, 2)
    for _ in range(STEPS):
        own = model.train()(inputs.detach())
        if training["loss"] == "squared":
            loss = nn.functional.mse_loss(own, pattern(1002, rows, outputs))
        elif outputs == 1:
            loss = nn.functional.binary_cross_entropy_with_logits(own[:, 0], classes.double())
        else:
            loss = nn.functional.cross_entropy(own, classes)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()

    expected = {
        "scores": scores,
        "input_gradient": slopes.flatten()[torch.arange(SAMPLED) * slopes.numel() // SAMPLED],
        "moved": torch.stack([(new - old).square().sum().sqrt() for new, old in zip(weights, before, strict=True)]),
        "trained_scores": model.eval()(inputs),
    }
    return {
        "name": f"train {architecture} by {training['optimiser']}, {training['schedule']}, {training['loss']}",
        **{"architecture": architecture, "axes": axes, "outputs": outputs, "rows": rows, "steps": STEPS, **training},
        **{name: [float(f"{value:.7g}") for value in own.flatten().tolist()] for name, own in expected.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("training.json"))
    vectors = [
        vector("linear", [9], 1, 7, momentum=0.0, rate=0.5, weight_decay=0.1),
        vector("mlp", [11], 3, 6, optimiser="adam", weight_decay=0.1, schedule="step"),
        vector("mlp", [5], 2, 6, optimiser="adamw", weight_decay=0.5, loss="squared"),
        vector("cnn", [10, 13, 2], 3, 5, schedule="cosine", weight_decay=0.01),
        vector("ds-cnn", [9, 6, 1], 3, 4),
        vector("resnet-8", [11, 12, 3], 3, 4, weight_decay=0.01),
        vector("vgg-11", [32, 32, 3], 3, 3, rate=1e-4),
        vector("resnet-18", [12, 12, 3], 3, 4, rate=1e-3),
        vector("densenet-121", [16, 16, 3], 3, 3, rate=1e-4),
    ]
    head = json.dumps({"schema": 1, "generator": {"torch": torch.__version__.split("+")[0]}, "vectors": []})
    lines = ",\n".join(json.dumps(own) for own in vectors)
    parser.parse_args().out.write_text(f'{head[:-1]}, "training": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
