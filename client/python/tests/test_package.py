"""The wheel, installed outside the checkout, runs the example and the manual."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1]
ROOT = PACKAGE.parents[1]


@pytest.fixture(scope="module")
def installed(sidecar, tmp_path_factory):
    """Runs a script with the Python of a fresh environment."""
    place = tmp_path_factory.mktemp("installed")
    python = place / "venv/bin/python"

    def uv(*arguments):
        subprocess.run([Path(sys.executable).with_name("uv"), "-q", "--system-certs", *arguments], check=True)

    uv("build", "--wheel", "--no-build-isolation", "--python", sys.executable, "--out-dir", place, PACKAGE)
    uv("venv", "--python", sys.executable, place / "venv")
    uv("pip", "install", "--python", python, "--constraints", PACKAGE / "requirements-dev.txt", *place.glob("*.whl"))
    assert list(place.glob("venv/lib/*/site-packages/stepkeep/py.typed"))

    def run(script, *arguments):
        command = [python, "-I", shutil.copy(script, place), *arguments]
        environment = os.environ | {"STEPKEEP_ADDR": sidecar.address}
        return subprocess.run(command, cwd=place, env=environment, capture_output=True, text=True, check=False)

    return run


def test_the_example_crashes_and_resumes(installed):
    crashed = installed(ROOT / "examples/python/agent.py", "--crash")
    assert crashed.returncode == -signal.SIGKILL, crashed.stderr
    assert crashed.stdout == "planning tides\nsearching: who studies tides\nsearching: what causes tides\n"
    resumed = installed(ROOT / "examples/python/agent.py")
    assert resumed.stdout == "searching: what follows from tides\npublishing\na report with 3 sections\n"
    assert (resumed.returncode, resumed.stderr) == (0, "")


def test_the_code_in_the_manual_runs(installed, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    done = installed(tmp_path / "manual.py")
    assert (done.returncode, done.stderr) == (0, "")
