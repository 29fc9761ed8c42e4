"""Fills a folder for each parser with small inputs: the tests' fixtures, and the same in other containers."""

import gzip
import io
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures"


def files(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(FIXTURES.rglob(pattern))]


def first_lines(text: bytes) -> bytes:
    return b"".join(text.splitlines(keepends=True)[:6])


def uf2(flash: bytes) -> bytes:
    parts = [flash[start : start + 256] for start in range(0, len(flash), 256)]
    return b"".join(
        struct.pack("<8I476sI", 0x0A324655, 0x9E5D5157, 0, 256 * index, 256, index, len(parts), 0, part, 0x0AB16F30)
        for index, part in enumerate(parts)
    )


def npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays: np.ndarray) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", npy(array))
    return file.getvalue()


def safetensors(header: str, count: int) -> bytes:
    return struct.pack("<Q", len(header)) + header.encode() + np.arange(count, dtype="<f4").tobytes()


def seeds() -> dict[str, list[bytes]]:
    [sine], tables = files("sine.tflite"), [first_lines(text) for text in files("*.csv")]
    grid, idx = np.arange(12.0).reshape(4, 3), struct.pack(">4B3I", 0, 0, 8, 3, 2, 2, 2) + bytes(8)
    machine = (
        '{"__metadata__":{"kernel":"poly","gamma":"0.5","coef0":"1"},'
        '"dual_coef":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},'
        '"support_vectors":{"dtype":"F32","shape":[3,2],"data_offsets":[24,48]},'
        '"n_support":{"dtype":"I32","shape":[3],"data_offsets":[48,60]}}'
    )
    return {
        "tflite": files("*.tflite"),
        "onnx": files("*.onnx"),
        "keras": [zipfile.ZipFile(io.BytesIO(archive)).read("config.json") for archive in files("*.keras")],
        "hdf5": files("*.h5"),
        "firmware": [*files("*.elf", "*.hex"), uf2(sine), b"\xff" * 16 + sine],
        "c-source": [*files("*.h"), b"/* x */ const unsigned char m[] = {%s};" % b",".join(b"%#x" % b for b in sine)],
        "libsvm": files("libsvm.model"),
        "liblinear": files("liblinear.model"),
        "bare": [
            *files("*.safetensors"),
            safetensors(machine, 15),
            npz(coef=grid, intercept=grid[:, 0], classes=np.array(list("abcd"))),
            npz(dual_coef=grid[:, 0], support_vectors=grid, kernel=np.array("rbf"), gamma=np.array(0.1)),
        ],
        "delimited": [
            *tables,
            b"A title\r\n\r\n" + tables[0].replace(b",", b";").replace(b".", b","),
            b'"a b"\t"c""d"\ty\n1\t"2"\tno\n3\t\tyes\n',
            tables[0].decode().encode("utf-16"),
        ],
        "sparse": [*map(first_lines, files("*.libsvm")), b"1 qid:1 0:2 # x\n-1 3:1\n"],
        "arrays": [
            *map(npy, [grid, np.asfortranarray(grid, ">i2"), grid.astype("U3"), grid.reshape(2, 3, 2).astype("f2")]),
            npz(x=grid.reshape(4, 1, 3), y=np.array(list("abab")), w=grid[:, 0]),
            idx,
            gzip.compress(idx),
        ],
        "parquet": files("*.parquet"),
    }


if __name__ == "__main__":
    for parser, inputs in seeds().items():
        folder = Path(sys.argv[1], parser)
        folder.mkdir(parents=True, exist_ok=True)
        for index, contents in enumerate(inputs):
            (folder / f"seed-{index}").write_bytes(contents)
