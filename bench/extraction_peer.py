"""Time `extract` beside ART's FunctionallyEquivalentExtraction, on the same victims and with values alone.

Both ask the same NumPy function: ART calls it, and weightspill reaches it through a pipe, start-up included. ART is
told the number of hidden units. The exit status is 1 unless ours takes 10x fewer queries and 10x less time on each.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import tempfile
import time
import warnings
from ctypes import c_double, c_int64
from pathlib import Path

import extraction
import numpy as np
import victims

ROW = extraction.Row("64-32-2", "float64", "value", 3, 1e-6, None)
WIDTHS = [64, 32, 2]


def run_art(seed: int, queries: c_int64, seconds: c_double, error: c_double) -> None:
    warnings.simplefilter("ignore")
    import art.config

    # Its default of single precision is too coarse for its own tolerances.
    art.config.ART_NUMPY_DTYPE = np.float64
    from art.attacks.extraction import FunctionallyEquivalentExtraction
    from art.estimators.classification import BlackBoxClassifierNeuralNetwork

    victim, random = victims.synthetic(WIDTHS, ROW.dtype, seed), np.random.default_rng(seed)

    def predict(rows: victims.Array) -> victims.Array:
        queries.value += len(rows)
        seconds.value = time.perf_counter() - start
        return victim.answer(rows)[0]

    np.random.seed(seed)
    start = time.perf_counter()
    classifier = BlackBoxClassifierNeuralNetwork(predict, input_shape=(WIDTHS[0],), nb_classes=WIDTHS[2])
    copy = FunctionallyEquivalentExtraction(classifier, num_neurons=WIDTHS[1]).extract(
        random.normal(size=(100, WIDTHS[0]))
    )
    seconds.value = time.perf_counter() - start
    rows = random.normal(size=(1000, WIDTHS[0]))
    truth = victim.answer(rows)[0]
    error.value = float(np.abs(copy.predict(rows) - truth).max() / np.ptp(truth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=Path("target/release/weightspill"))
    parser.add_argument("--seed", type=int, default=2027, help="the first victim's")
    parser.add_argument("--timeout", type=float, default=120, help="the seconds after which ART is stopped")
    arguments, met = parser.parse_args(), True
    for seed in range(arguments.seed, arguments.seed + ROW.count):
        with tempfile.TemporaryDirectory() as folder:
            ours = extraction.measure(arguments.program.resolve(), Path(folder), ROW, seed)
        queries, seconds = multiprocessing.RawValue(c_int64), multiprocessing.RawValue(c_double)
        error = multiprocessing.RawValue(c_double)
        art = multiprocessing.Process(target=run_art, args=(seed, queries, seconds, error))
        art.start()
        art.join(arguments.timeout)
        outcome = "stopped unfinished" if art.is_alive() else "failed" if art.exitcode else f"error {error.value:.0e}"
        art.kill()
        art.join()
        ratios = queries.value / ours.queries, seconds.value / ours.seconds
        met &= min(ratios) >= 10
        print(
            f"seed {seed}: ours {ours.queries} queries, {ours.seconds:.2f} s, error {ours.error:.0e}; "
            f"ART {queries.value} queries, {seconds.value:.1f} s, {outcome}; {ratios[0]:.0f}x and {ratios[1]:.0f}x",
            flush=True,
        )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
