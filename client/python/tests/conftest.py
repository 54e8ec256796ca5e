import os
import shutil

import pytest
from processes import Sidecar


@pytest.fixture(scope="session")
def binary():
    found = shutil.which("stepkeep")
    if not found:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("stepkeep is not on PATH; build it with `make build` and add bin/ to PATH")
    return found


@pytest.fixture(scope="session")
def sidecar(binary, tmp_path_factory):
    """The sidecar that the tests share. Each test uses workflow IDs of its own."""
    running = Sidecar(tmp_path_factory.mktemp("data"))
    yield running
    running.kill()
