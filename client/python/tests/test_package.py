"""The wheel, installed outside the checkout, runs the example."""

import os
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
