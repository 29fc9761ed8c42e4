"""Bombs, huge declared shapes and deep nesting, with 2 GiB of memory. `bench/limits.py` times the same."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")


@pytest.mark.parametrize("case", limits.CASES, ids=lambda case: case.name)
def test_input_past_a_limit_is_refused_by_name(case, tmp_path):
    ran, _ = limits.attempt(case, tmp_path)
    assert ran.returncode == 2, ran.stderr
    assert case.name in ran.stderr and case.words in ran.stderr
    assert not (tmp_path / "out.npy").exists()


def test_a_table_that_outgrows_the_memory_is_an_error_with_a_cure(tmp_path):
    within = limits.Case("rows.libsvm", limits.DATA, "more memory", lambda: b"1 1000000:1\n" * 500)
    ran, _ = limits.attempt(within, tmp_path)
    assert ran.returncode == 2 and within.words in ran.stderr, ran.stderr
