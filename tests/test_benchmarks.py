"""The benchmarks take too long to run here, so only their imports are checked."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_benchmark_can_be_imported(require_blender):
    paths = sorted(path.relative_to(ROOT) for path in (ROOT / "benchmarks").rglob("*.py"))
    names = [".".join(path.with_suffix("").parts) for path in paths]
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
