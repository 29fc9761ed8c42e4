"""Time the refusal of input that is past each stated limit, with 2 GiB of memory.

The exit status is 1 if one is not refused within a second.
"""

from __future__ import annotations

import gzip
import io
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import polars as pl
from onnx import helper

ROOT = Path(__file__).parents[1]
MEMORY = 2 << 30
MODEL, DATA, POLICY = "inspect {}", "predict model.onnx --data {} --out out.npy", "audit model.onnx --policy {}"


class Case(NamedTuple):
    name: str
    command: str
    words: str
    contents: Callable[[], bytes]
    size: int = 0


def gzip_bomb(line: bytes, start: bytes = b"", level: int = 9) -> bytes:
    """8 GB of this line, as many members."""
    return gzip.compress(start) + gzip.compress(line * ((8 << 20) // len(line)), level) * 1024


@cache
def noise() -> bytes:
    return b"".join(b"%r,%r\n" % tuple(row) for row in np.random.default_rng(0).random((100_000, 2)).tolist())


def npy_header(shape: str, kind: str = "'<f8'") -> bytes:
    text = f"{{'descr': {kind}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\x01\0" + struct.pack("<H", len(text)) + text


def archive(members: dict[str, bytes], declared: dict[str, int] | None = None) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, contents in members.items():
            zipped.writestr(name, contents)
        for name, size in (declared or {}).items():
            zipped.getinfo(name).file_size = size
    return file.getvalue()


def keras(config: bytes, declared: dict[str, int] | None = None) -> bytes:
    return archive({"config.json": config, "metadata.json": b"{}", "model.weights.h5": bytes(1 << 20)}, declared)


def network(nodes: list[onnx.NodeProto], shape: list[int], constants: dict[str, list[int]] | None = None) -> bytes:
    tensors = [
        helper.make_tensor(name, onnx.TensorProto.INT64, [len(own)], own) for name, own in (constants or {}).items()
    ]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, *shape])]
        for name in ("0", nodes[-1].output[0])
    ]
    return bytes(helper.make_model(helper.make_graph(nodes, "g", ends[0], ends[1], tensors)).SerializeToString())


def chain(count: int, operator: str = "Relu") -> list[onnx.NodeProto]:
    return [helper.make_node(operator, [str(index)], [str(index + 1)]) for index in range(count)]


def pooled() -> list[onnx.NodeProto]:
    return [*chain(1), helper.make_node("MaxPool", ["1"], ["2"], kernel_shape=[1000, 1000])]


def huge_tensor() -> bytes:
    model = onnx.load_from_string(network([helper.make_node("MatMul", ["0", "w"], ["1"])], [4]))
    model.graph.initializer.append(onnx.TensorProto(name="w", data_type=1, dims=[4, 1 << 40]))
    return bytes(model.SerializeToString())


def safetensors(header: str) -> bytes:
    return struct.pack("<Q", len(header)) + header.encode()


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def parquet_footer(footer: bytes) -> bytes:
    return b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"


def nested_parquet(depth: int) -> bytes:
    """In Thrift's compact form: a schema of groups that each hold the next, and no rows."""
    group, leaf = b"\x35\x00\x18\x01a\x15\x02\x00", b"\x15\x0a\x25\x00\x18\x01a\x00"
    return parquet_footer(b"\x15\x02\x19\xfc" + varint(depth + 1) + group * depth + leaf + b"\x16\x00\x19\x0c\x00")


def long_list() -> bytes:
    pl.select(x=pl.zeros(1 << 24, pl.Boolean).implode(), y=1).write_parquet(file := io.BytesIO())
    return file.getvalue()


def png(side: int) -> bytes:
    chunks = [
        b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes(1 << 20)),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


LIBSVM = b"svm_type epsilon_svr\nkernel_type linear\nnr_class 2\ntotal_sv %d\nrho 0\nSV\n1 %d:1\n"
LIBLINEAR = b"solver_type L2R_LR\nnr_class 2\nlabel 0 1\nnr_feature 2000000000\nbias -1\nw\n1\n"
CASES = [
    Case("large.onnx", MODEL, "bytes in a model file", lambda: b"\x08", 3 << 30),
    Case("tensor.onnx", MODEL, "limit", huge_tensor),
    Case("input.onnx", MODEL, "limit", lambda: network(chain(1), [1 << 40])),
    Case(
        "tensors.onnx",
        MODEL,
        "limit",
        lambda: network(
            [*chain(40, "Tanh"), helper.make_node("MaxPool", ["40"], ["y"], kernel_shape=[1, 1])], [1, 4096, 4096]
        ),
    ),
    Case("work.onnx", MODEL, "limit", lambda: network(pooled(), [1, 2000, 2000])),
    Case(
        "long.onnx",
        MODEL,
        "limit",
        lambda: network(
            [*chain(100_000, "Tanh"), helper.make_node("MaxPool", ["100000"], ["y"], kernel_shape=[1, 1])], [1, 2, 2]
        ),
    ),
    Case("shape.npz", MODEL, "limit", lambda: archive({"coef.npy": npy_header("(100000, 100000)") + bytes(1 << 24)})),
    Case(
        "shape.safetensors",
        MODEL,
        "damaged",
        lambda: safetensors('{"coef":{"dtype":"F32","shape":[4000000000],"data_offsets":[0,16000000000]}}'),
    ),
    Case("nested.safetensors", MODEL, "damaged", lambda: safetensors('{"coef":' * 100_000)),
    Case("weights.keras", MODEL, "bytes in a model file", lambda: keras(b"{}", {"model.weights.h5": 3 << 30})),
    Case("long.keras", MODEL, "configuration", lambda: keras(b"[" + b"0," * (1 << 26) + b"0]")),
    Case("nested.keras", MODEL, "recursion limit", lambda: keras(b"[" * 1_000_000)),
    Case("index.model", MODEL, "limit", lambda: LIBSVM % (1, 2_000_000_000)),
    Case("vectors.model", MODEL, "limit", lambda: LIBSVM % (2_000_000_000, 1)),
    Case("features.model", MODEL, "limit", lambda: LIBLINEAR),
    Case("nested.h", MODEL, "not a model", lambda: b"char a[] = " + b"{" * 4_000_000),
    Case(
        "many.bin",
        MODEL,
        "models in an image",
        lambda: b"\xff" * 8 + (ROOT / "tests/fixtures/networks/sine.tflite").read_bytes() * 100,
    ),
    Case("zeros.csv.gz", DATA, "limit", lambda: gzip_bomb(b"0,0\n")),
    Case("loose.csv.gz", DATA, "cells in a table", lambda: gzip_bomb(b"0,0\n", level=1)),
    Case("late.csv.gz", DATA, "expand", lambda: gzip_bomb(b"0,0\n", noise())),
    Case("blank.csv.gz", DATA, "expand", lambda: gzip_bomb(b"\n", b"1,2\n")),
    Case("zeros.libsvm.gz", DATA, "limit", lambda: gzip_bomb(b"1 1:1\n")),
    Case("row.csv.gz", DATA, "bytes in one row", lambda: gzip_bomb(b"0,")),
    Case("quote.csv.gz", DATA, "bytes in one row", lambda: gzip_bomb(b"0,0\n", b'1,"')),
    Case("large.csv", DATA, "cells in a table", lambda: b"0,0\n" * (12 << 20), 8 << 30),
    Case("wide.csv", DATA, "columns", lambda: b"0," * (15 << 20) + b"0\n"),
    Case("wide.libsvm", DATA, "columns", lambda: b"1 2000000000:1\n"),
    Case("dense.libsvm", DATA, "cells in a table", lambda: b"1 1000000:1\n" * 2000),
    Case("shape.npy", DATA, "cells in a table", lambda: npy_header("(2000000000, 2)")),
    Case("nested.npy", DATA, "records", lambda: npy_header("(1,)", "[" * 4000)),
    Case(
        "rows.npz", DATA, "cells in a table", lambda: archive({"x.npy": npy_header("(2000000000, 2)") + bytes(1 << 24)})
    ),
    Case(
        "labels.npz",
        DATA,
        "limit",
        lambda: archive(
            {
                "x.npy": npy_header("(2, 2)") + bytes(32),
                "y.npy": npy_header("(2, 200000000)", "'|u1'") + bytes(400_000_000),
            }
        ),
    ),
    Case(
        "shape.idx.gz",
        DATA,
        "cells in a table",
        lambda: gzip_bomb(b"\0", struct.pack(">4B3I", 0, 0, 8, 3, 1 << 30, 28, 28)),
    ),
    Case("empty.idx", DATA, "cells in a table", lambda: struct.pack(">4B4I", 0, 0, 8, 4, 0, *[1 << 29] * 3)),
    Case("nested.parquet", DATA, "nested columns", lambda: nested_parquet(200_000)),
    Case("schema.parquet", DATA, "Parquet", lambda: parquet_footer(b"\x15\x02\x19\xfc" + varint(2_000_000_000))),
    Case("list.parquet", DATA, "columns", long_list),
    Case("images/a/huge.png", DATA.format("images"), "limit", lambda: png(100_000)),
    Case("large.toml", POLICY, "bytes of settings", lambda: b"#", 3 << 30),
    Case("nested.toml", POLICY, "recurse", lambda: b"deny = " + b"[" * 500_000),
]


def attempt(case: Case, folder: Path) -> tuple[subprocess.CompletedProcess[str], float]:
    """The program's answer, and the seconds that it took."""
    (folder / "model.onnx").write_bytes((ROOT / "examples/model.onnx").read_bytes())
    (folder / case.name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / case.name).open("wb") as file:
        file.truncate(max(file.write(case.contents()), case.size))
    command: list[str | Path] = [ROOT / "target/release/weightspill", *case.command.format(case.name).split()]
    start = time.perf_counter()
    ran = subprocess.run(
        command,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY)),
    )
    return ran, time.perf_counter() - start


def is_refused_quickly(case: Case) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        ran, seconds = attempt(case, Path(folder))
    met = ran.returncode == 2 and case.words in ran.stderr and seconds < 1
    print(
        f"{case.name:<20}{seconds:6.2f} s  {'' if met else f'MISSED ({ran.returncode}) '}{ran.stderr.strip()[:130]}",
        flush=True,
    )
    return met


if __name__ == "__main__":
    sys.exit(not all([is_refused_quickly(case) for case in CASES if "".join(sys.argv[1:]) in case.name]))
