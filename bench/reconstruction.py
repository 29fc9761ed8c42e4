"""Times `weightspill reconstruct` beside the KKT attack in eager PyTorch, to the same number of CIFAR-10 images.

PyTorch is given what our search found best, and the images' true length. It is stopped when it is at its best, which
only the true images could tell. Both are scored here, apart from the program's own scoring. Reading files is left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

PROGRAM = os.environ.get("WEIGHTSPILL", str(Path(__file__).resolve().parents[1] / "target/release/weightspill"))


def run(*arguments: object) -> Any:
    command = [PROGRAM, *map(str, arguments), "--format", "json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def ssim(first: Tensor, second: Tensor) -> Tensor:
    def stretched(images: Tensor) -> Tensor:
        low, high = images.amin((1, 2, 3), True), images.amax((1, 2, 3), True)
        return ((images - low) / (high - low)).permute(0, 3, 1, 2).reshape(-1, 1, 32, 32)

    taps = torch.tensor([-1 / 4.5, 0, -1 / 4.5], device=first.device).softmax(0)
    a, b = stretched(first), stretched(second)
    ma, mb, aa, bb, ab = (
        functional.conv2d(functional.pad(own, [1] * 4, "reflect"), taps.outer(taps)[None, None])
        for own in (a, b, a * a, b * b, a * b)
    )
    each = (
        (2 * ma * mb + 1e-4)
        * (2 * (ab - ma * mb) + 9e-4)
        / ((ma * ma + mb * mb + 1e-4) * (aa - ma * ma + bb - mb * mb + 9e-4))
    )
    return each.view(len(first), -1).mean(1)


def recovered(candidates: Tensor, train: Tensor, controls: Tensor) -> int:
    def matched(images: Tensor) -> tuple[Tensor, Tensor]:
        own, theirs = (
            ((each - each.mean((1, 2), True)) / each.std((1, 2), keepdim=True)).flatten(1)
            for each in (candidates, images)
        )
        distances, nearest = torch.cdist(own, theirs).square().min(1)
        found = torch.tensor(sorted(set(nearest.tolist())))
        votes = [
            candidates[(nearest == row) & (distances <= 1.1 * distances[nearest == row].min())].mean(0) for row in found
        ]
        return ssim(torch.stack(votes), images[found]), images[found]

    scores, images = matched(train)
    plain = ssim(train.mean(0).expand_as(images), images)
    return int(((scores > max(0.4, float(matched(controls)[0].max()))) & (scores > plain)).sum())


def kkt(
    weights: list[Tensor], bias: Tensor, count: int, length: float, best: dict[str, float], steps: int
) -> Iterator[Tensor]:
    """The candidates after each step, for two hidden layers and one score."""
    first, second, last = weights
    each, device = length / len(first) ** 0.5, first.device
    rows = (best["sigma"] * each * torch.randn(count, len(first), device=device)).requires_grad_()
    multipliers = torch.ones(count, 1, device=device, requires_grad=True)
    signs = (torch.arange(count, device=device)[:, None] % 2 * 2 - 1) * first.square().sum() / 8 / count
    optimiser = torch.optim.Adam(
        [{"params": rows, "lr": best["rate"] * each}, {"params": multipliers, "lr": 0.03}], fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, 2 - 2 * step / steps))
    # Sums are measured on noise within the span, which is where ours are.
    directions = torch.linalg.svd(first, full_matrices=False)[0][:, : count * 3 // 4].T
    noise = (
        torch.randn(64, len(directions), device=device) / len(directions) ** 0.5 * length @ directions @ first + bias
    )
    alphas = [best["alpha"] / own.square().mean().sqrt() for own in (noise, noise.relu() @ second)]

    def activated(sums: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
        gate = torch.sigmoid(alpha * sums)
        return sums * gate.detach() + (sums * ((sums > 0).float() - gate)).detach(), gate

    for _ in range(steps):
        inner, inner_gate = activated(rows @ first + bias, alphas[0])
        outer, outer_gate = activated(inner @ second, alphas[1])
        slopes = multipliers * signs
        upper = slopes * last.T * outer_gate
        lower = upper @ second.T * inner_gate
        errors = [rows.T @ lower - first, lower.sum(0) - bias, inner.T @ upper - second, outer.T @ slopes - last]
        optimiser.zero_grad()
        torch.autograd.backward(torch.stack([error.square().sum() for error in errors]).sum())
        optimiser.step()
        schedule.step()
        multipliers.data.clamp_(min=best["lambda_min"])
        yield rows.detach()


def victim(folder: Path, images: Tensor, labels: Tensor, width: int, epochs: int) -> list[Tensor]:
    """Trains the paper's network in PyTorch, and writes it as ONNX. Gives its weights, and then its one bias."""
    import onnx

    layers = [
        torch.nn.Linear(3072, width),
        torch.nn.Linear(width, width, bias=False),
        torch.nn.Linear(width, 1, bias=False),
    ]
    model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2]).to(images.device)
    for parameter in layers[0].parameters():
        torch.nn.init.normal_(parameter, std=1e-4)
    optimiser, rows = (
        torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, fused=True),
        (images - images.mean(0)).flatten(1),
    )
    for _ in range(epochs):
        optimiser.zero_grad()
        torch.autograd.backward(functional.binary_cross_entropy_with_logits(model(rows)[:, 0], labels))
        optimiser.step()
    parameters = [layer.weight.data.T.contiguous() for layer in layers] + [layers[0].bias.data]
    text = """<ir_version: 8, opset_import: ["": 14]> victim (float[N, 32, 32, 3] x) => (float[N, 1] y) {
        a = Sub(x, mean)  b = Flatten(a)  c = Gemm(b, w0, w3)  d = Relu(c)
        e = MatMul(d, w1)  f = Relu(e)  y = MatMul(f, w2) }"""
    file = onnx.parser.parse_model(text)
    named = {f"w{number}": own for number, own in enumerate(parameters)} | {"mean": images.mean(0)}
    file.graph.initializer.extend(onnx.numpy_helper.from_array(own.cpu().numpy(), name) for name, own in named.items())
    onnx.save(file, folder / "victim.onnx")
    return parameters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="a folder with train_0.npz and test.npz")
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda"])
    for name, default in {"samples": 50, "width": 1000, "epochs": 1000, "steps": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    torch.manual_seed(1)
    torch.set_flush_denormal(True)
    torch.backends.cuda.matmul.allow_tf32 = True
    data, count = np.load(given.cifar / "train_0.npz"), 2 * given.samples
    vehicles = np.isin(data["y"], [0, 1, 8, 9])
    chosen = np.concatenate([np.flatnonzero(vehicles == side)[-given.samples // 2 :] for side in (False, True)])
    train, labels, controls = (
        torch.tensor(own, dtype=torch.float32, device=given.backend)
        for own in (data["x"][chosen] / 255, vehicles[chosen], np.load(given.cifar / "test.npz")["x"][:2000] / 255)
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        *weights, bias = victim(folder, train, labels, given.width, given.epochs)

        def ours(title: str, *flags: object) -> tuple[float, int, Any]:
            report = run(
                "reconstruct", folder / "victim.onnx", "--out", folder / "out.npy", "--backend", given.backend, *flags
            )
            found = recovered(torch.tensor(np.load(folder / "out.npy")).to(train), train, controls)
            print(f"ours, {title}: {found} images in {report['seconds']:.1f} s", flush=True)
            return report["seconds"], found, report

        runs, kkt_alone = [ours("unmixing", "--method", "unmix")], ["--method", "kkt", "--candidates", count]
        runs += [
            ours(f"KKT with its search, {steps} steps", *kkt_alone, "--steps", steps)
            for steps in (given.steps // 4, given.steps)
        ]
        brief, long = (
            ours(f"one trial of {steps} steps", *kkt_alone, "--trials", 1, "--steps", steps)[0]
            for steps in (8, given.steps // 2 + 8)
        )
    length, seconds, history = float((train - train.mean(0)).flatten(1).norm(dim=1).median()), 0.0, []
    began = time.perf_counter()
    for step, rows in enumerate(kkt(weights, bias, count, length, runs[-1][2]["trials"][0], given.steps), 1):
        if step % (given.steps // 20) == 0:
            rows[0, 0].item()
            seconds += time.perf_counter() - began
            candidates = (length * functional.normalize(rows)).view(-1, 32, 32, 3) + train.mean(0)
            history.append((recovered(candidates, train, controls), -seconds))
            began = time.perf_counter()
    most, negative = max(history)
    print(f"PyTorch: at best {most} images, in {-negative:.1f} s")
    print(f"ms a step: ours {2e3 * (long - brief) / given.steps:.2f}, PyTorch {1e3 * seconds / given.steps:.2f}")
    ratio = min([own for own, found, _ in runs if found >= most], default=np.inf) / -negative
    print(f"ours over PyTorch, to as many images: {ratio:.2f}")
    sys.exit("missed: at most 0.5" if ratio > 0.5 else 0)


if __name__ == "__main__":
    main()
