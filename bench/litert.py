"""Running a TFLite model on real numbers with LiteRT, for benchmarks and tests."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Array = NDArray[Any]


def real(values: Array, tensor: dict[str, Any]) -> Array:
    scale, zero = tensor["quantization"]
    return np.asarray((values.astype(np.float64) - zero) * scale if scale else values)


def stored(values: Array, tensor: dict[str, Any]) -> Array:
    scale, zero = tensor["quantization"]
    if scale:
        limits = np.iinfo(tensor["dtype"])
        values = np.clip(np.floor(values / np.float32(scale) + 0.5) + zero, limits.min, limits.max)
    return values.astype(tensor["dtype"])


def run(model: Path, rows: Array, resolver: str, logits: bool = False) -> tuple[Array, float]:
    """The outputs, or the inputs of a final softmax, and the size of one step of them: zero for floats."""
    options = {"experimental_op_resolver_type": OpResolverType[resolver], "experimental_preserve_all_tensors": logits}
    interpreter = Interpreter(str(model), **options)
    interpreter.allocate_tensors()
    (given,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    softmaxes = [op for op in interpreter._get_ops_details() if op["op_name"] == "SOFTMAX"]
    if logits and softmaxes:
        output = interpreter.get_tensor_details()[softmaxes[-1]["inputs"][0]]
    results = []
    for row in rows:
        interpreter.reset_all_variables()
        interpreter.set_tensor(given["index"], stored(row, given).reshape(given["shape"]))
        interpreter.invoke()
        results.append(real(interpreter.get_tensor(output["index"]), output).ravel())
    return np.array(results), output["quantization"][0]
