"""Times `weightspill train` beside eager PyTorch, on the same networks, rows, batches and processor.

Both gather shuffled batches from memory and take the same optimiser's steps. Reading and writing files is left out of
both, and so is PyTorch's warm-up. Ours includes drawing the first weights, except on a GPU, where a run of one epoch is
taken off as the warm-up. Each figure is the best of three.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "vectors"))
from generate_training import network  # noqa: E402

PROGRAM = os.environ.get("WEIGHTSPILL", str(ROOT / "target/release/weightspill"))
BATCH = 128
MODELS = 64


def ours(folder: Path, backend: str, architecture: str, optimiser: str, count: int, epochs: int) -> float:
    """Seconds for all the steps of every network."""
    (folder / "recipe.toml").write_text(
        f'count = {count}\ncheckpoint_seconds = 1e6\n[data]\ntrain = "rows.npz"\nnormalise = "none"\n'
        f'[model]\narchitecture = "{architecture}"\n'
        f'[training]\noptimiser = "{optimiser}"\nrate = 0.001\nepochs = {epochs}\nbatch = {BATCH}\n'
    )
    command = [PROGRAM, "train", str(folder / "recipe.toml"), "--backend", backend, "--format", "json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return float(report["seconds"])


def optimiser_of(name: str, parameters: list[Tensor]) -> torch.optim.Optimizer:
    if name == "adam":
        return torch.optim.Adam(parameters, 0.001, fused=True)
    return torch.optim.SGD(parameters, 0.001, momentum=0.9, fused=True)


def timed(
    scores: Callable[[Tensor], Tensor], optimiser: torch.optim.Optimizer, rows: list[Tensor], steps: int, count: int
) -> float:
    """`count` networks each take a batch of their own."""
    inputs, labels = rows
    began = 0.0
    for step in range(-3, steps):
        if step == 0:
            labels[0].item()
            began = time.perf_counter()
        batch = torch.randint(len(labels), (count * BATCH,), device=labels.device)
        loss = nn.functional.cross_entropy(scores(inputs.index_select(0, batch)), labels[batch])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    loss.item()
    return (time.perf_counter() - began) / steps


def alone(architecture: str, optimiser: str, rows: list[Tensor], steps: int) -> float:
    model = network(architecture, list(rows[0].shape[1:]), 10).to(rows[0].device)
    for parameter in model.parameters():
        # The layout of the images, and the one that PyTorch is fastest in.
        parameter.data = (
            parameter.data.contiguous(memory_format=torch.channels_last) if parameter.ndim == 4 else parameter.data
        )
    return timed(model, optimiser_of(optimiser, list(model.parameters())), rows, steps, 1)


def batched(optimiser: str, rows: list[Tensor], steps: int) -> float:
    shapes = [(784, 256), (1, 256), (256, 10), (1, 10)]
    own = [(0.03 * torch.randn(MODELS, *shape, device=rows[0].device)).requires_grad_() for shape in shapes]

    def scores(inputs: Tensor) -> Tensor:
        hidden = torch.baddbmm(own[1], inputs.view(MODELS, BATCH, -1), own[0]).relu()
        return torch.baddbmm(own[3], hidden, own[2]).flatten(0, 1)

    return timed(scores, optimiser_of(optimiser, own), rows, steps, MODELS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("only", nargs="*", help="architectures")
    arguments = parser.parse_args()
    backend, random, missed = arguments.backend, np.random.default_rng(0), []
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    cases = [
        ("mlp", "sgd", 80),
        ("mlp", "adam", 80),
        ("cnn", "sgd", 60),
        ("ds-cnn", "sgd", 12),
        ("resnet-8", "sgd", 12),
        ("vgg-11", "sgd", 4),
        ("resnet-18", "sgd", 2),
    ]
    print(
        "| networks | ours, ms a step | PyTorch | ours over PyTorch | at most | our warm-up, s |\n" + "|---" * 6 + "|"
    )
    for architecture, optimiser, steps in (case for case in cases if case[0] in (arguments.only or case)):
        axes, epochs = [784] if architecture == "mlp" else [32, 32, 3], 1 if backend == "cpu" else 1200 // steps
        inputs, labels = random.standard_normal((steps * BATCH, *axes), np.float32), np.arange(steps * BATCH) % 10
        rows, count = (
            [torch.tensor(own, device=backend) for own in (inputs, labels)],
            MODELS if architecture == "mlp" else 1,
        )
        runs = []
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder) / "rows.npz", x=inputs, y=labels)
            job = (Path(folder), backend, architecture, optimiser, count)
            for _ in range(arguments.repeats):
                run = [0.0, ours(*job, epochs)] if backend == "cpu" else [ours(*job, 1), ours(*job, epochs + 1)]
                run.append(count * alone(architecture, optimiser, rows, steps * max(epochs, min(count, 8))))
                runs.append(run + ([batched(optimiser, rows, steps * epochs // 4)] if count > 1 else []))
        warm_up, whole, *peers = np.min(runs, axis=0)
        own = (whole - warm_up) / (steps * epochs)
        ways = [("one after another", 0.5), ("batched", 1.0)] if count > 1 else [("", 2.0 if backend == "cpu" else 1.2)]
        for peer, (way, most) in zip(peers, ways, strict=True):
            name = f"{count} x {architecture}, {optimiser}"
            times = f"{1e3 * own:.2f} | {1e3 * peer:.2f} {way}"
            print(f"| {name} | {times} | {own / peer:.2f} | {most} | {warm_up:.1f} |", flush=True)
            missed += [f"{name} {way}"] * bool(own / peer > most)
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
