import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from apis import Api, Blocking
from processes import Sidecar

import stepkeep
from stepkeep._execution import execution, order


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


@pytest.fixture(scope="session")
def client(sidecar):
    with stepkeep.Client(sidecar.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def aio_client(sidecar):
    connected = stepkeep.aio.Client(sidecar.address)
    yield connected
    asyncio.run(connected.close())


@pytest.fixture(params=["blocking", "asyncio"])
def sk(request, client, aio_client):
    """Either API, so that a test runs once with each."""
    return Api(Blocking(stepkeep), Blocking(client)) if request.param == "blocking" else Api(stepkeep.aio, aio_client)


@pytest.fixture
def catch_up_briefly(monkeypatch):
    """Shortens the waits for parallel branches, for a test whose replay has none that could be late."""
    monkeypatch.setattr(execution, "_QUIET", 0.05)
    monkeypatch.setattr(order, "_UNASKED_TIMEOUT", 0.05)


@pytest.fixture
def meanwhile():
    """Runs a function beside the test, which fails if that does."""
    futures = []
    with ThreadPoolExecutor() as pool:
        yield lambda fn: futures.append(pool.submit(fn)) or futures[-1]
    for future in futures:
        future.result()
