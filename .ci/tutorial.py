"""Run the tutorial's code blocks in order, in the current folder."""

import re
import subprocess
import sys
from pathlib import Path

text = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
    subprocess.run([sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code], check=True)
