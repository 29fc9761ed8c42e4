"""Writes the expected values of tests/fixtures/privacy.json.

PyTorch gives the hypergradients and the defended steps of training, by its own differentiation. SACRO-ML gives LiRA's
scores. RMIA and Attack-R are their published definitions, in NumPy.
"""

import argparse
import json
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sacroml.attacks.likelihood_attack import LIRAAttack
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from torch import Tensor
from torch.nn import functional

torch.set_default_dtype(torch.float64)
ROWS, MOVING, INPUTS, STRENGTH, STEPS, RATE = 14, 3, 4, 0.7, 25, 0.3
SHADOWS, RECORDS = 64, 60


def summed_loss(loss: str, scores: Tensor, targets: Tensor) -> Tensor:
    if loss == "softmax":
        return functional.cross_entropy(scores, targets.long(), reduction="sum")
    if loss == "logistic":
        return functional.binary_cross_entropy_with_logits(scores[:, 0], targets, reduction="sum")
    return ((scores[:, 0] - targets) ** 2).sum() / 2


def hypergradients(loss: str, outputs: int) -> dict[str, Any]:
    rows, trusted = (torch.randn(ROWS, INPUTS).round(decimals=3) for _ in range(2))
    targets, truths = (
        torch.randn(ROWS).round(decimals=3) if loss == "squared" else (torch.randperm(ROWS) % max(outputs, 2)).double()
        for _ in range(2)
    )
    poison, ln_strength = rows[-MOVING:].clone().requires_grad_(), torch.tensor(STRENGTH).log().requires_grad_()

    def scores(flat: Tensor, inputs: Tensor) -> Tensor:
        layer = flat.view(outputs, INPUTS + 1)
        return inputs @ layer[:, :-1].T + layer[:, -1]

    def objective(flat: Tensor) -> Tensor:
        penalty = ln_strength.exp() / 2 * (flat.view(outputs, -1)[:, :-1] ** 2).sum()
        return summed_loss(loss, scores(flat, torch.cat([rows[:-MOVING], poison])), targets) + penalty

    def through(steps: int) -> dict[str, Any]:
        flat = torch.zeros(outputs * (INPUTS + 1), requires_grad=True)
        for _ in range(steps):
            flat = flat - RATE / ROWS * torch.autograd.grad(objective(flat), flat, create_graph=True)[0]
        goal = summed_loss(loss, scores(flat, trusted), truths) / ROWS
        in_rows, in_strength = torch.autograd.grad(goal, [poison, ln_strength])
        return {"goal": goal.item(), "rows": in_rows.flatten().tolist(), "ln_strength": in_strength.item()}

    data = {"rows": rows, "targets": targets, "trusted": trusted, "truths": truths}
    settings = {"loss": loss, "outputs": outputs, "moving": MOVING, "strength": STRENGTH, "steps": STEPS, "rate": RATE}
    lists = {name: own.flatten().tolist() for name, own in data.items()}
    return settings | lists | {"reverse": through(STEPS), "converged": through(3000)}


def defended() -> dict[str, Any]:
    """Four full-batch steps of SGD on a 4-5-3 network, under each defence that draws nothing."""
    inputs, others = (torch.randn(12, INPUTS).round(decimals=3) for _ in range(2))
    labels = torch.arange(12) % 3
    start = [torch.randn(shape).round(decimals=3) for shape in [(INPUTS, 5), (5,), (5, 3), (3,)]]

    def logits(own: list[Tensor], rows: Tensor) -> Tensor:
        return (rows @ own[0] + own[1]).relu() @ own[2] + own[3]

    def entropy(own: list[Tensor], rows: Tensor = inputs) -> Tensor:
        return functional.cross_entropy(logits(own, rows), labels)

    def relaxed(own: list[Tensor], step: int) -> Tensor:
        if step % 2 == 0:
            return (entropy(own) - 9).abs()
        logs, truth = logits(own, inputs).log_softmax(1), functional.one_hot(labels).double()
        kept = (logs.exp() * truth).sum(1, keepdim=True).clamp(max=0.6)
        return -((truth * kept + (1 - truth) * (1 - kept) / 2) * logs).sum(1).mean()

    last: list[Tensor] = []

    def past(own: list[Tensor], step: int) -> Tensor:
        # After the first epoch, the members' gradient is that of the epoch before.
        inside = list(torch.autograd.grad(entropy(own), own))
        outside = torch.autograd.grad(entropy(own, others), own)
        gaps = [(out - into).abs() for out, into in zip(outside, last or inside, strict=True)]
        last[:] = inside
        means = [torch.cat([gap.flatten() for gap in gaps[first : first + 2]]).mean() for first in (0, 0, 2, 2)]
        terms = [((gap / mean) ** 1.5 * one.abs()).sum() for gap, mean, one in zip(gaps, means, own, strict=True)]
        return entropy(own) + 0.05 * torch.stack(terms).sum()

    def confident(own: list[Tensor], step: int) -> Tensor:
        logs = logits(own, inputs).log_softmax(1)
        return entropy(own) + 0.5 * (logs.exp() * logs).sum(1).mean()

    objectives: dict[tuple[str, float, float], Callable[[list[Tensor], int], Tensor]] = {
        ("L1", 0.05, 0): lambda own, _: entropy(own) + 0.05 * sum(one.abs().sum() for one in own),
        ("L2", 0.05, 0): lambda own, _: entropy(own) + 0.05 * sum((one**2).sum() for one in own),
        ("label smoothing", 0.3, 0): lambda own, _: functional.cross_entropy(
            logits(own, inputs), labels, label_smoothing=0.3
        ),
        ("confidence penalty", 0.5, 0): confident,
        ("RelaxLoss", 9, 0.6): relaxed,
        ("PAST", 0.05, 1.5): past,
    }
    cases = []
    for (name, strength, shape), objective in objectives.items():
        own = [one.clone().requires_grad_() for one in start]
        optimiser = torch.optim.SGD(own, 0.1)
        for step in range(4):
            optimiser.zero_grad()
            torch.autograd.backward(objective(own, step))
            optimiser.step()
        ends = torch.cat([one.flatten() for one in own]).tolist()
        cases.append({"name": name, "strength": strength, "shape": shape, "weights": ends})
    lists = {"inputs": inputs.flatten().tolist(), "reference": others.flatten().tolist()}
    return lists | {"start": [one.flatten().tolist() for one in start], "cases": cases}


def shadow_attacks() -> dict[str, Any]:
    rows, labels = (own[:RECORDS] for own in load_digits(return_X_y=True))
    random = np.random.default_rng(0)
    seen = np.array([random.permutation(RECORDS) < RECORDS // 2 for _ in range(SHADOWS + 1)])
    margins = np.zeros(seen.shape)
    for number, own in enumerate(seen):
        model = MLPClassifier((16,), learning_rate_init=0.02, random_state=number)
        for _ in range(25):
            model.partial_fit(rows[own] / 16, labels[own], classes=range(10))
        right = model.predict_proba(rows / 16)[np.arange(RECORDS), labels]
        margins[number] = np.log(right / (1 - right)).round(2)
    target, shadows, seen = margins[0], margins[1:], seen[1:]
    right = 1 / (1 + np.exp(-margins))
    sides = [{row: list(shadows[seen[:, row] == side, row]) for row in range(RECORDS)} for side in (False, True)]
    found = {}
    for mode in ("online-carlini", "offline"):
        with tempfile.TemporaryDirectory() as folder:
            attack = LIRAAttack(output_dir=folder, mode=mode, fix_variance=False)
            scores, _ = attack._compute_scores(np.zeros(RECORDS, int), right[0][:, None], sides[0], sides[1])
        found[mode] = [own[1] for own in scores]
    means = [np.array([right[1:][seen[:, row] == side, row].mean() for row in range(RECORDS)]) for side in (0, 1)]
    ratios = right[0] / ((means[0] + means[1]) / 2)
    found["rmia"] = (ratios[:, None] / ratios[None, :] > 1).mean(1).tolist()
    outs = [np.r_[0, np.sort(-np.log(right[1:][~seen[:, row], row])), 1000] for row in range(RECORDS)]
    found["attack-r"] = [
        1 - np.interp(-np.log(right[0, row]), own, np.linspace(0, 1, len(own))) for row, own in enumerate(outs)
    ]
    masks = ["".join(str(int(one)) for one in own) for own in seen]
    return {"target": target.tolist(), "shadows": shadows.tolist(), "seen": masks} | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "tests/fixtures/privacy.json")
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    found = {
        "source": f"PyTorch {torch.__version__.split('+')[0]} and SACRO-ML 2.0.1",
        "hypergradients": [hypergradients(*own) for own in [("logistic", 1), ("softmax", 3), ("squared", 1)]],
        "defended": defended(),
        "shadow_attacks": shadow_attacks(),
    }
    parser.parse_args().out.write_text(json.dumps(found, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
