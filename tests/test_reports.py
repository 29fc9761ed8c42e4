"""Every form of output: the page in headless Chromium, JSON against its schema, SARIF and Markdown."""

import hashlib
import json
import os
import pty
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import onnx
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
PROGRAM, FIXTURES = ROOT / "target/release/weightspill", ROOT / "tests/fixtures"
HOSTILE = "=1+1 <script>alert(1)<script> <img src=x> | [a](b) `c` **d**"


def run(*arguments, cwd=FIXTURES):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, cwd=cwd)


@cache
def validator(command):
    schema = json.loads(run("schema", command).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def valid(command, *arguments, cwd=FIXTURES):
    report = json.loads(run(command, *arguments, "--format", "json", cwd=cwd).stdout, parse_constant=pytest.fail)
    validator(command).validate(report)
    return report


@pytest.fixture
def hostile(tmp_path):
    """An audit in which the model's file, a tensor, its metadata, the data's file and a column have that name."""
    model = onnx.load(ROOT / "examples/model.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = model.doc_string = HOSTILE
    onnx.save(model, tmp_path / f"{HOSTILE}.onnx")
    (tmp_path / f"{HOSTILE}.csv").write_text((ROOT / "examples/train.csv").read_text().replace("target", HOSTILE))
    return [f"{HOSTILE}.onnx", "--train", f"{HOSTILE}.csv", "--deny", "hyperparameters"]


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_works_offline_at_any_width(tmp_path, hostile, width):
    assert (
        run("audit", *hostile, "--true-value", "C=0.3500001", "--report", "report.html", cwd=tmp_path).returncode == 1
    )
    address, requests, complaints = (tmp_path / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(address)
        assert (requests, complaints) == ([address], [])
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("script, img").count() == 0 and page.locator("svg").count() == 3
        size = "text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a"
        assert min(page.locator("svg text").evaluate_all(f"all => all.map({size})")) > 8.5
        text, command = page.inner_text("body"), page.inner_text("pre")
        assert page.pdf().startswith(b"%PDF")
    assert text.index("Yes: it leaks") < text.index("Evidence") and f"label {HOSTILE}" in text
    assert all(hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() in text for name in hostile[:3:2])
    assert shlex.split(command)[2:7] == hostile and "0.3500001" not in text


def test_names_stay_text_in_markdown_sarif_and_json(tmp_path, hostile):
    page = MarkdownIt().enable("table").render(run("audit", *hostile, "--format", "markdown", cwd=tmp_path).stdout)
    assert not any(tag in page for tag in ("<script", "<img", "<a ", "<code", "<strong>d")) and page.count("<td>") == 24
    assert "=1+1 &lt;script&gt;alert(1)&lt;script&gt; &lt;img src=x&gt; | [a](b) `c` **d**.onnx" in page

    (sarif,) = json.loads(run("audit", *hostile, "--format", "sarif", cwd=tmp_path).stdout)["runs"]
    assert [(one["ruleId"], one["level"]) for one in sarif["results"]] == [
        ("hyperparameters", "error"),
        ("extraction", "warning"),
        ("membership", "note"),
        ("reconstruction", "note"),
        ("poisoning", "note"),
    ]
    uri = sarif["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert unquote(uri) == hostile[0] and not set(uri) & set(" <>[]")
    assert valid("audit", *hostile, cwd=tmp_path)["train"]["label"] == [HOSTILE]


@pytest.mark.parametrize("case", json.loads((FIXTURES / "cases.json").read_text()), ids=lambda case: case["model"])
def test_each_models_json_is_valid(tmp_path, case):
    given = [case["model"], "--train", case["data"], *case["flags"]]
    valid("audit", *given, "--report", tmp_path / "report.html")
    valid("audit", *given, "--estimator", "paper", "--only", "hyperparameters")
    valid("harden", *given, "--out", tmp_path / "out")
    valid("inspect", case["model"])


def test_every_other_commands_json_is_valid(tmp_path):
    assert len(valid("audit", ".", "--budget", "300")["audits"]) > 70
    valid("extract", "softmax.onnx", "--access", "value", "--train", "three.csv")
    valid("extract", "ridge.onnx", "--access", "gradient", "--budget", "0")
    valid("harden", "softmax.onnx", "--holdout", "three.csv", "--defence", "guard", "--out", tmp_path / "guard.toml")
    valid("predict", "ridge.onnx", "--data", "patients.csv", "--out", tmp_path / "out.npy")
    valid("init", tmp_path / "policy.toml")
    valid("reproduce", "gradient-queries")
    valid("vectors", "check")
    valid("extract", "softmax.onnx", "--access", "label", "--data", "three.csv", "--steps", "20")
    valid("train", ROOT / "examples/recipe.toml", "--out", tmp_path / "trained.onnx")
    digits = [
        "networks/digits_dense.tflite",
        "--train",
        "networks/digits.npz",
        "--input-scale",
        "1/16",
        "--shape",
        "8,8",
    ]
    assert valid("reconstruct", *digits, "--steps", "20", "--out", tmp_path / "rebuilt.npy")["findings"]
    both = ["--train", "two.csv", "--holdout", "two_raw.csv"]
    assert valid("audit", "logistic.onnx", *both, "--shadows", "4")["findings"][3]["details"]["shadows"]
    assert valid("poison", *both, "--points", "1")["recommended"]
    assert valid("harden", "mlp_classifier.onnx", *both, "--lambda", "0.01", "--out", tmp_path / "past.onnx")["after"]
    valid("device", "list")
    report = valid("audit", "ridge.onnx")
    report["findings"][0]["verdict"] = "safe"
    assert not validator("audit").is_valid(report)


def test_long_work_shows_its_progress_on_a_terminal_alone():
    greeting = {"inputs": 1, "outputs": 1, "precision": "f64", "low": None, "high": None, "max_batch": 1}
    slow = f"""
import json, sys, time
print(json.dumps({greeting}), flush=True)
for line in sys.stdin:
    time.sleep(0.05)
    print(json.dumps({{"y": json.loads(line)["x"]}}), flush=True)
"""
    command = [PROGRAM, "extract", "--oracle-command", shlex.join([sys.executable, "-c", slow]), "--access", "value"]
    command += ["--budget", "25", "--verify", "0"]
    ours, theirs = pty.openpty()
    subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    assert b"left: queries" in os.read(ours, 1 << 16)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
