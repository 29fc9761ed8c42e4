"""Measure the hyperparameters check on the networks that `make_networks.py` wrote, told nothing about them.

The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

NAMES = {"keras": "l2", "pytorch": "weight_decay"}


class Answer(NamedTuple):
    model: Path
    recipe: dict[str, Any]
    finding: dict[str, Any]

    @property
    def leaks(self) -> bool:
        return bool(self.finding["verdict"] == "leaks")

    @property
    def penalised(self) -> bool:
        return self.recipe["decay"] > 0 and not self.recipe["decoupled"]

    @property
    def interval(self) -> dict[str, float]:
        framework = self.recipe["framework"]
        return dict(self.finding["details"]["parameters"][framework][NAMES[framework]])

    def within(self, factor: float) -> bool:
        return self.penalised and 1 / factor <= self.interval["estimate"] / self.recipe["decay"] <= factor

    def covers(self) -> bool:
        return bool(self.interval["low"] <= self.recipe["decay"] <= self.interval["high"])


def audit(program: Path, model: Path) -> Answer:
    command: list[str | Path] = [program, "audit", model, "--train", model.with_name("train.npz")]
    report = json.loads(subprocess.check_output([*command, "--only", "hyperparameters", "--format", "json"]))
    return Answer(model, json.loads(model.with_name("recipe.json").read_text()), report["findings"][0])


def share(name: str, outcomes: list[bool], low: float = 0, high: float = 1) -> bool:
    if not outcomes:
        return True
    value = sum(outcomes) / len(outcomes)
    target = f"at least {low:.0%}" if low else f"at most {high:.0%}" if high < 1 else ""
    met = low <= value <= high
    print(f"{name:<62}{value:>7.1%} ({sum(outcomes)}/{len(outcomes)})  {target} {'' if met else 'MISSED'}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--program", type=Path, default=Path("target/release/weightspill"))
    parser.add_argument("--verbose", action="store_true", help="list each answer")
    args = parser.parse_args()
    answers = [
        audit(args.program, model) for kind in ("float", "int8") for model in sorted(args.cases.glob(f"*/{kind}.*"))
    ]
    for answer in answers if args.verbose else []:
        print(answer.model.parent.name, answer.model.stem, answer.recipe["decay"], answer.finding["summary"])

    leaks = [answer for answer in answers if answer.leaks]
    strong = [answer for answer in answers if answer.penalised and answer.recipe["decay"] >= 1e-3]
    met = [
        share("leaks within 2x", [answer.within(2) for answer in leaks], low=0.95),
        share("leaks within 10%", [answer.within(1.1) for answer in leaks]),
        share("leaks whose interval covers the truth", [answer.covers() for answer in leaks], low=0.95),
        share("no penalty, or AdamW: leaks", [answer.leaks for answer in answers if not answer.penalised], high=0),
    ]
    for kind, target in (("float", 0.8), ("int8", 0.6)):
        own = [answer for answer in strong if answer.model.stem == kind]
        dense, conv = ([a.leaks for a in own if (a.recipe["kind"] == "conv") == wanted] for wanted in (False, True))
        met.append(share(f"{kind}, decay 1e-3 or more: dense networks and heads that leak", dense, low=target))
        share(f"{kind}, decay 1e-3 or more: convolutional networks that leak", conv)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
