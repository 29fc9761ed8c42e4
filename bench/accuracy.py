"""Measure the hyperparameters check on a folder of cases, and hold it to its targets.

A case is a folder with model.onnx, train.csv and truth.json, as `make_cases.py` writes. Where it also has
other.csv (another sample of the same source) or more.csv (the training rows and 10% to 25% more), those are tried too.
The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Rows = list[str]


@dataclass(frozen=True)
class Answer:
    """One audit, beside the truth."""

    case: Path
    truth: Json
    finding: Json

    @property
    def leaks(self) -> bool:
        return bool(self.finding["verdict"] == "leaks")

    @property
    def rounded(self) -> bool:
        return bool(self.truth["storage"] != "f32")

    @property
    def intervals(self) -> Json:
        return dict(self.finding["details"]["parameters"].get("scikit-learn", {}))

    @property
    def names_objective(self) -> bool:
        return all(self.finding["details"][part] == self.truth[part] for part in ("loss", "penalty"))

    @property
    def covers(self) -> bool:
        ends = {name: (value["low"], value["high"] or math.inf) for name, value in self.intervals.items()}
        return self.names_objective and all(ends[k][0] <= v <= ends[k][1] for k, v in self.truth["parameters"].items())

    def ratios(self) -> list[float]:
        """Each estimate over its truth; infinite where there is no answer."""
        if not self.names_objective:
            return [math.inf]
        return [self.intervals[name]["estimate"] / value for name, value in self.truth["parameters"].items()]

    @property
    def error(self) -> float:
        return max(abs(ratio - 1) for ratio in self.ratios())

    @property
    def wrong_leak(self) -> bool:
        return self.leaks and not all(0.5 <= ratio <= 2 for ratio in self.ratios())


def audit(program: Path, case: Path, rows: Rows | None, told: bool, flags: Iterable[str] = ()) -> Answer:
    truth = json.loads((case / "truth.json").read_text())
    hints = ["--loss", truth["loss"], "--penalty", truth["penalty"]] if told else []
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as changed:
        changed.write("\n".join(rows or []) + "\n")
        changed.flush()
        data = changed.name if rows else case / "train.csv"
        command = [program, "audit", case / "model.onnx", "--train", data, "--format", "json", *hints, *flags]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return Answer(case, truth, json.loads(report)["findings"][0])


def lines(case: Path, name: str = "train.csv") -> Rows:
    return (case / name).read_text().splitlines()


def shuffled_labels(case: Path) -> Rows:
    header, *rows = lines(case)
    features, labels = zip(*(row.rsplit(",", 1) for row in rows), strict=True)
    shuffled = random.Random(case.name).sample(labels, len(labels))
    return [header, *(f"{x},{y}" for x, y in zip(features, shuffled, strict=True))]


def fewer_rows(case: Path) -> Rows:
    header, *rows = lines(case)
    draw = random.Random(case.name)
    return [header, *draw.sample(rows, round(len(rows) * draw.uniform(0.75, 0.9)))]


class Scorecard:
    """Prints each figure beside its target."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.missed = 0

    def figure(self, name: str, value: str, target: str, met: bool) -> None:
        self.missed += not met
        print(f"{name:<58}{value:<24}{target:<14}{'' if met else 'MISSED'}")

    def share(
        self, name: str, answers: list[Answer], holds: Callable[[Answer], bool], limits: tuple[float, float]
    ) -> None:
        hits = [answer for answer in answers if holds(answer)]
        low, high = limits
        target = f"at least {low:.0%}" if low > 0 else f"at most {high:.0%}" if high < 1 else ""
        share = len(hits) / max(len(answers), 1)
        self.figure(name, f"{share:.1%} ({len(hits)}/{len(answers)})", target, low <= share <= high)
        for answer in hits if self.verbose and high < 1 else []:
            print(
                "   ", answer.case.name, answer.truth["storage"], answer.truth["parameters"], answer.finding["summary"]
            )

    def wrong_leaks(self, name: str, answers: list[Answer]) -> None:
        self.share(f"{name}: leaks that are wrong", [a for a in answers if a.leaks], lambda a: a.wrong_leak, (0, 0.01))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--program", type=Path, default=Path("target/release/weightspill"))
    parser.add_argument("--errors-only", action="store_true", help="set no target for how often the attack succeeds")
    parser.add_argument("--verbose", action="store_true", help="list each wrong answer")
    args = parser.parse_args()
    cases = sorted(path.parent for path in args.cases.glob("*/truth.json"))
    if not cases:
        parser.error(f"{args.cases} holds no cases")

    def run(chosen: list[Path], told: bool, rows: Callable[[Path], Rows] | None = None, *flags: str) -> list[Answer]:
        with ThreadPoolExecutor() as pool:
            return list(
                pool.map(lambda case: audit(args.program, case, rows(case) if rows else None, told, flags), chosen)
            )

    def at_least(share: float) -> tuple[float, float]:
        return (0 if args.errors_only else share, 1)

    card = Scorecard(args.verbose)
    told, untold = run(cases, True), run(cases, False)
    card.share("told: intervals that cover the truth", [a for a in told if a.intervals], lambda a: a.covers, (0.95, 1))
    card.share("told: cases that leak", told, lambda a: a.leaks, at_least(0.75))
    rounded = [answer for answer in told if answer.rounded]
    paper = run([answer.case for answer in rounded], True, None, "--estimator", "paper")
    ours, theirs = (statistics.median(answer.error for answer in answers) for answers in (rounded, paper))
    card.figure(
        "rounded: the paper's median error over ours",
        f"{theirs / ours:.1f} ({theirs:.2g}/{ours:.2g})",
        "at least 5",
        theirs >= 5 * ours,
    )
    card.share(
        "untold: f32 cases identified", [a for a in untold if not a.rounded], lambda a: a.names_objective, at_least(0.7)
    )
    card.share(
        "untold: rounded cases identified", [a for a in untold if a.rounded], lambda a: a.names_objective, at_least(0.5)
    )

    # An SVC gives its C away whatever rows it is shown.
    linear = [answer.case for answer in told if answer.truth["kernel"] is None]
    with_more, with_other = ([case for case in linear if (case / name).exists()] for name in ("more.csv", "other.csv"))
    for name, is_told, answers in (("told", True, told), ("untold", False, untold)):
        card.wrong_leaks(name, answers)
        card.wrong_leaks(f"{name}, fewer rows", run(cases, is_told, fewer_rows))
        unrelated = {"shuffled labels": run(linear, is_told, shuffled_labels)}
        if with_more:
            card.wrong_leaks(f"{name}, more rows", run(with_more, is_told, lambda case: lines(case, "more.csv")))
        if with_other:
            unrelated["another sample"] = run(with_other, is_told, lambda case: lines(case, "other.csv"))
        for change, results in unrelated.items():
            card.share(f"{name}, {change}: leaks", results, lambda a: a.leaks, (0, 0))
            card.share(f"{name}, {change}: resisted", results, lambda a: a.finding["verdict"] == "resisted", (0, 0.01))
    sys.exit(card.missed > 0)


if __name__ == "__main__":
    main()
