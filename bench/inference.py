"""Time batch inference beside LiteRT and onnxruntime, and the scan of a 16 MB firmware image.

Ours is a whole `predict` process, which also reads the model and the rows. A peer is timed on inference alone, at its
best batch size. onnxruntime runs tf2onnx's conversion of the same file. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import litert
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from intelhex import IntelHex

MODELS = {"resnet8_float": 2048, "resnet8_int8": 2048, "kws_float32": 8192, "kws_int8": 8192}
BATCHES = (1, 16, 128)
IMAGE_BYTES = 16_000_000


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def time_litert(model: Path, rows: litert.Array, threads: int, batch: int) -> float:
    interpreter = Interpreter(str(model), num_threads=threads)
    given, output = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    interpreter.resize_tensor_input(given["index"], (batch, *rows.shape[1:]))
    interpreter.allocate_tensors()

    def job() -> None:
        for part in np.split(rows, len(rows) // batch):
            interpreter.set_tensor(given["index"], part)
            interpreter.invoke()
            interpreter.get_tensor(output["index"])

    return seconds(job)


def time_onnxruntime(model: Path, rows: litert.Array, threads: int, batch: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    return seconds(lambda: [session.run(None, {name: part}) for part in np.split(rows, len(rows) // batch)])


def convert(model: Path, folder: Path) -> Path:
    path = folder / f"{model.stem}.onnx"
    command: list[str | Path] = [sys.executable, "-m", "tf2onnx.convert", "--tflite", model, "--output", path]
    subprocess.run(command, check=True, capture_output=True)
    proto = onnx.load(path)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(proto, path)
    return path


def inference(program: Path, model: Path, count: int, folder: Path) -> bool:
    given = Interpreter(str(model)).get_input_details()[0]
    rows = litert.stored(np.random.default_rng(0).uniform(0, 100, (count, *given["shape"][1:])), given)
    np.save(folder / "rows.npy", litert.real(rows, given).astype(np.float32))
    command: list[str | Path] = [program, "predict", model, "--data", folder / "rows.npy", "--out", folder / "out.npy"]
    converted, met = convert(model, folder), True
    for threads in (1, 2):
        environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
        ours = seconds(partial(subprocess.run, command, env=environment, check=True, capture_output=True))
        lite = min(time_litert(model, rows, threads, batch) for batch in BATCHES)
        runtime = min(time_onnxruntime(converted, rows, threads, batch) for batch in BATCHES)
        ratio = ours / min(lite, runtime)
        times = "".join(f"{total / count * 1e6:>13.0f}" for total in (ours, lite, runtime))
        print(f"{model.stem:<16}{threads:>8}{times}{ratio:>8.2f}x {'' if ratio <= 2 else 'MISSED'}", flush=True)
        met &= ratio <= 2
    return met


def scans(program: Path, model: Path, folder: Path) -> bool:
    image = np.random.default_rng(0).bytes(IMAGE_BYTES)[: -model.stat().st_size] + model.read_bytes()
    (folder / "image.bin").write_bytes(image)
    starts = range(0, len(image), 256)
    with (folder / "image.uf2").open("wb") as file:
        for number, start in enumerate(starts):
            header = struct.pack("<8I", 0x0A324655, 0x9E5D5157, 0, start, 256, number, len(starts), 0)
            file.write(header + image[start : start + 256].ljust(476, b"\0") + struct.pack("<I", 0x0AB16F30))
    records = IntelHex()
    records.frombytes(image)
    records.write_hex_file(str(folder / "image.hex"))
    met = True
    for path in sorted(folder.glob("image.*")):
        taken = seconds(partial(subprocess.check_output, [program, "inspect", path]), 5)
        print(f"16 MB of flash as {path.suffix}: {taken:.3f} s {'' if taken < 0.2 else 'MISSED'}")
        met &= taken < 0.2
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, help="a folder with MLPerf Tiny's models, under the names in MODELS")
    parser.add_argument("--program", type=Path, default=Path("target/release/weightspill"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        met = [scans(args.program, args.models / "resnet8_int8.tflite", folder)]
        print(f"{'µs a row':<16}{'threads':>8}{'weightspill':>13}{'LiteRT':>13}{'onnxruntime':>13}{'ratio':>9}")
        met += [inference(args.program, args.models / f"{stem}.tflite", n, folder) for stem, n in MODELS.items()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
