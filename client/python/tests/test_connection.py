"""A client keeps to its store, and sends again what a proxy has reset."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from processes import Sidecar

import stepkeep


@pytest.fixture
def own_sidecar(binary, tmp_path):
    running = Sidecar(tmp_path / "first")
    yield running
    running.kill()


def charge(client, charges):
    return client.execute("order", lambda: stepkeep.run("charge", lambda: charges.append(1), at_most_once=True))


def test_a_sidecar_that_comes_back_with_another_store_refuses_the_client(own_sidecar, tmp_path):
    charges = []
    with stepkeep.Client(own_sidecar.address) as client:
        charge(client, charges)
        own_sidecar.kill()
        own_sidecar.data = tmp_path / "second"
        own_sidecar.start()
        with pytest.raises(stepkeep.Forbidden, match="another store"):
            charge(client, charges)
    assert charges == [1]


def test_a_client_does_not_fail_over_to_another_store(own_sidecar, sidecar):
    charges = []
    with stepkeep.Client([own_sidecar.address, sidecar.address]) as client:
        charge(client, charges)
        own_sidecar.kill()
        with pytest.raises(stepkeep.Forbidden, match="another store"):
            charge(client, charges)
    own_sidecar.start()
    assert charges == [1]


def test_the_environment_pins_a_store(own_sidecar, sidecar, monkeypatch):
    charges = []
    monkeypatch.setenv("STEPKEEP_STORE_ID", own_sidecar.cli("health")["store_id"])
    with stepkeep.Client(sidecar.address) as client, pytest.raises(stepkeep.Forbidden, match="another store"):
        charge(client, charges)
    with stepkeep.Client(own_sidecar.address) as client:
        charge(client, charges)
    assert charges == [1]


class Resetting(grpc.GenericRpcHandler):
    """A proxy that ends the first stream of each kind of transfer as a reset does."""

    def __init__(self, channel):
        self.channel, self.reset = channel, set()

    def service(self, details):
        def forward(requests, context):
            if details.method.endswith("Blob") and details.method not in self.reset:
                self.reset.add(details.method)
                context.abort(grpc.StatusCode.INTERNAL, "Received RST_STREAM with error code 2")
            yield from self.channel.stream_stream(details.method)(requests)

        return grpc.stream_stream_rpc_method_handler(forward)


def test_a_blob_stream_that_is_reset_is_sent_again(sidecar):
    def large() -> bytes:
        return bytes(4 << 20)

    def workflow() -> bytes:
        return stepkeep.run("charge", large, at_most_once=True)

    with grpc.insecure_channel(sidecar.address) as channel, ThreadPoolExecutor(4) as pool:
        handler = Resetting(channel)
        proxy = grpc.server(pool, [handler])
        port = proxy.add_insecure_port("127.0.0.1:0")
        proxy.start()
        try:
            with stepkeep.Client(f"127.0.0.1:{port}") as client:
                assert [client.execute("reset-blob", workflow) == large() for _ in range(2)] == [True, True]
        finally:
            proxy.stop(0).wait()
    assert len(handler.reset) == 2
