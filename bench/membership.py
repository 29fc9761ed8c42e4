"""Times a 64-shadow LiRA audit beside SACRO-ML's, a million records' scoring, and an epoch of PAST beside a plain one.

Both sides attack the same scikit-learn MLP with shadows of its architecture, optimiser, batch and epochs. Ours is a
whole process that also runs every other attack; SACRO-ML's is its attack alone, with no report.
"""

import argparse
import gzip
import json
import logging
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacroml.attacks import utils
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier

PROGRAM = Path(__file__).resolve().parents[1] / "target/release/weightspill"
FASHION = Path("/usr/share/datasets/fashion-mnist")
SHADOWS, ROWS, EPOCHS = 64, 1500, 30


def run(*arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    output = subprocess.check_output([PROGRAM, *arguments, "--format", "json"])
    return time.perf_counter() - began, json.loads(output)


def split(folder: Path, x: NDArray[Any], y: NDArray[Any], rows: int) -> list[Any]:
    for part, name in enumerate(["train", "holdout"]):
        np.savez(folder / f"{name}.npz", x=x[part * rows :][:rows], y=y[part * rows :][:rows])
    return ["--train", folder / "train.npz", "--holdout", folder / "holdout.npz"]


def lira(folder: Path, x: NDArray[Any], y: NDArray[Any]) -> bool:
    model = MLPClassifier((128,), alpha=0, batch_size=64, max_iter=EPOCHS, n_iter_no_change=EPOCHS, random_state=99)
    (folder / "model.onnx").write_bytes(to_onnx(model.fit(x[:ROWS], y[:ROWS]), x[:1]).SerializeToString())
    (folder / "recipe.toml").write_text(f"[training]\nepochs = {EPOCHS}\nbatch = 64\n")
    flags = ["--only", "membership", "--shadows", str(SHADOWS), "--recipe", folder / "recipe.toml"]
    ours, report = run("audit", folder / "model.onnx", *split(folder, x, y, ROWS), *flags)
    attacks = {attack["name"]: attack for attack in report["findings"][0]["details"]["attacks"]}

    target = Target(model=model, X_train=x[:ROWS], y_train=y[:ROWS], X_test=x[ROWS:][:ROWS], y_test=y[ROWS:][:ROWS])
    peer = LIRAAttack(str(folder / "sacro"), write_report=False, n_shadow_models=SHADOWS, mode="online-carlini")
    # It clips probabilities for doubles, and gives no result for a model in singles.
    logit = utils.logit
    utils.logit = lambda probability: logit(float(probability))
    began = time.perf_counter()
    peer.attack(target)
    theirs, auc = time.perf_counter() - began, float(peer.attack_metrics[0]["AUC"])
    print(f"LiRA: ours {ours:.1f} s, AUC {attacks['lira-online']['auc']:.4f}; SACRO-ML {theirs:.1f} s, AUC {auc:.4f}")
    for name in ("loss", "lira-online", "rmia"):
        print(f"  {name} finds {attacks[name]['tpr_at_fpr'][0]['tpr']:.1%} at 1% false positives")
    return bool(ours <= theirs / 2 and attacks["lira-online"]["auc"] >= auc - 0.01)


def million(folder: Path, classes: int) -> bool:
    random = np.random.default_rng(0)
    x, y = random.normal(size=(10**6, classes)).astype(np.float32), random.integers(classes, size=10**6)
    files = split(folder, x, y, 500_000)
    seconds = min(run("audit", "--scores", *files)[0] for _ in range(5))
    print(f"A million records of {classes} logits, read and scored by five attacks: {seconds:.2f} s")
    return seconds < 1


def past(folder: Path, x: NDArray[Any], y: NDArray[Any], architecture: str, rows: int, epochs: int) -> bool:
    split(folder, x.reshape(-1, 28, 28, 1), y, rows)
    head = f'[data]\ntrain = "train.npz"\nreference = "holdout.npz"\n[model]\narchitecture = "{architecture}"\n'

    def timed(tail: str) -> tuple[float, float]:
        (folder / "recipe.toml").write_text(f'{head}[training]\noptimiser = "sgd"\n{tail}\n')
        report = run("train", folder / "recipe.toml")[1]
        return report["seconds"] - report["models"][0]["reference_seconds"], report["models"][0]["reference_seconds"]

    # In turn, since the machine's speed drifts. Both include one plain epoch and drawing the weights.
    runs = [[timed(f"epochs = {epochs + 1}"), timed(f"epochs = 1\n[past]\nepochs = {epochs}")] for _ in range(5)]
    (plain, _), (tuned, reference) = np.min(runs, 0) / (epochs + 1)
    extra = (tuned / plain - 1) * (epochs + 1) / epochs
    print(
        f"PAST, {architecture}: {extra:+.0%} on an epoch of {plain:.3f} s; the reference pass {reference / plain:+.0%}"
    )
    return bool(extra <= 0.15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["lira", "million", "past"])
    parts = parser.parse_args().parts
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    x = np.frombuffer(gzip.decompress((FASHION / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    y = np.frombuffer(gzip.decompress((FASHION / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    rows, labels, met = x.reshape(-1, 784).astype(np.float32) / 255, y.astype(np.int64), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        met += [lira(folder, rows, labels)] if "lira" in parts else []
        met += [million(folder, classes) for classes in (2, 10)] if "million" in parts else []
        if "past" in parts:
            met += [past(folder, rows, labels, "mlp", 5000, 20), past(folder, rows, labels, "cnn", 640, 20)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
