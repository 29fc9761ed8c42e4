"""Time a plain audit of each model in the corpus, and of the largest with all their data.

The exit status is 1 if one takes a minute, or leaves a check with neither a verdict nor a reason.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from speed import run

PROGRAM = Path(__file__).parents[1] / "target/release/weightspill"
CHECKS = 6


def audit(model: Path, *flags: str) -> bool:
    ran = run([PROGRAM, "audit", model, *flags, "--format", "json"])
    findings = json.loads(ran.output)["findings"]
    met = ran.seconds < 60 and len(findings) == CHECKS and all(own["verdict"] and own["summary"] for own in findings)
    verdicts = " ".join(own["verdict"][:5] for own in findings)
    title = model.name + (", with data" if flags else "")
    print(f"{title:<40}{ran.seconds:7.2f} s{ran.megabytes:6.0f} MB  {verdicts}{'' if met else '  MISSED'}", flush=True)
    return met


def main() -> None:
    corpus, word = Path(sys.argv[1]), "".join(sys.argv[2:])
    mnist, cifar = corpus / "datasets/mnist", corpus / "datasets/cifar10"
    digits = ["--train", mnist / "train-images-idx3-ubyte.gz", "--holdout", mnist / "t10k-images-idx3-ubyte.gz"]
    images = [part for path in sorted(cifar.glob("train_*.npz")) for part in ("--train", path)]
    jobs: list[tuple[Path, Sequence[object]]] = [(model, []) for model in sorted(corpus.glob("models/*/*"))]
    for name in ("emlearn/mnist_cnn_int8.tflite", "onnx/mnist_cntk.onnx", "tflite_micro/trained_lstm.tflite"):
        jobs.append((corpus / "models" / name, [*digits, "--input-scale", "1/255"]))
    for name in ("resnet8_int8.tflite", "resnet8_float.tflite"):
        jobs.append((corpus / "models/mlperf_tiny" / name, [*images, "--holdout", cifar / "test.npz"]))
    sys.exit(not all([audit(model, *map(str, flags)) for model, flags in jobs if word in f"{model} {flags}"]))


if __name__ == "__main__":
    main()
