import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from apis import Api, Blocking, Effect
from langgraph.checkpoint.base import empty_checkpoint
from processes import eventually
from relay import Relay

import stepkeep
from stepkeep import _pb as pb
from stepkeep.langgraph import StepkeepSaver


@pytest.fixture
def relays(sidecar):
    """The second is cut at first, so that however slow the machine is, a client begins with the first."""
    with contextlib.closing(Relay(sidecar.address)) as first, contextlib.closing(Relay(sidecar.address)) as second:
        second.cut()
        yield first, second


@pytest.fixture
def dead(tmp_path):
    return f"unix:{tmp_path.name}/none"


def moves(caplog, address):
    return sum(message.startswith(f"moved to the Stepkeep sidecar at {address} ") for message in caplog.messages)


@pytest.mark.parametrize(
    ("api", "lose", "size"),
    [
        pytest.param("blocking", Relay.cut, 10, id="cut during the body"),
        pytest.param("asyncio", Relay.stall, 10, id="stalled during the finish"),
        pytest.param("blocking", lambda relay: relay.stall(after=100_000), 3 << 20, id="stalled during the upload"),
    ],
)
async def test_a_guarded_body_runs_once_when_its_sidecar_is_lost(relays, caplog, api, lose, size):
    first, second = relays
    addresses, receipt = [first.address, second.address], Effect(os.urandom(size))
    if api == "blocking":
        sk = Api(Blocking(stepkeep), Blocking(stepkeep.Client(addresses, first_contact=30)))
    else:
        sk = Api(stepkeep.aio, stepkeep.aio.Client(addresses, first_contact=30))

    def pay():
        lose(first)
        second.mend()
        return receipt()

    async def order():
        return await sk.run("pay", pay, at_most_once=True) == receipt.answers[0]

    try:
        assert await sk.execute(order) is True
        assert (receipt.count, sk.workflow().executions) == (1, 1)
    finally:
        await sk.client.close()
    assert moves(caplog, second.address) == 1  # the thread that logs it has ended only now


def test_with_every_sidecar_away_a_worker_waits_and_goes_on_with_the_first_that_is_back(
    relays, client, caplog, meanwhile
):
    first, second = relays
    effect = Effect()

    def pay():
        if effect() or effect.count == 1:
            first.cut()

    with stepkeep.Client(f"{first.address} , {second.address},", first_contact=30) as failing_over:
        worker = stepkeep.Worker(failing_over)
        worker.register("failover", lambda _: stepkeep.run("pay", pay, at_most_once=True))
        serving = meanwhile(worker.serve)
        try:
            client.start("failover", "failover-1", None)
            eventually(lambda: effect.count and any("waiting for a Stepkeep" in m for m in caplog.messages))
            second.mend()
            client.result("failover-1", object)
            client.start("failover", "failover-2", None)
            client.result("failover-2", object)
        finally:
            worker.stop()
            serving.result()
    assert (effect.count, moves(caplog, second.address)) == (2, 1)


def test_a_worker_unloads_a_workflow_however_long_the_sidecars_are_away(
    relays, client, sidecar, caplog, meanwhile, monkeypatch
):
    monkeypatch.setattr("stepkeep._execution.runner.GRACE", 0)  # how long a worker that is stopping would wait
    first, second = relays

    def nap(_):
        try:
            stepkeep.sleep("nap", 3600)
        finally:
            caplog.clear()
            first.cut()

    with stepkeep.Client([first.address, second.address], first_contact=30) as failing_over:
        worker = stepkeep.Worker(failing_over, idle_time=0.01)
        worker.register("napper", nap, lease_ttl=3600)
        serving = meanwhile(worker.serve)
        try:
            client.start("napper", "napper", None)
            eventually(lambda: first.is_cut and any("waiting for a Stepkeep" in m for m in caplog.messages))
            second.mend()
            eventually(lambda: not sidecar.cli("status", "napper")["workflow"]["owner"])
        finally:
            worker.stop()
            serving.result()


def test_a_reply_that_takes_longer_than_a_sidecar_may_be_silent_gets_through(relays, client, monkeypatch):
    monkeypatch.setattr("stepkeep._transport.failover._PING_INTERVAL", 0.1)  # so the limit on silence is 0.4 seconds
    report = os.urandom(240_000)
    client.execute("slow-network", lambda: report)
    for relay in relays:
        relay.bytes_per_second = len(report) / 0.6
        relay.mend()
    with stepkeep.Client([relay.address for relay in relays], first_contact=30) as failing_over:
        assert failing_over.result("slow-network", bytes) == report


@pytest.fixture
def storeless():
    """A stand-in for a sidecar whose store goes away at the first call of a workflow, and the metadata that it got."""
    away, metadata = threading.Event(), {}
    refusal = pb.Refusal(reason=pb.REASON_UNAVAILABLE, message="the store is away")

    def attach(requests, context):
        metadata.update(context.invocation_metadata())
        for call in (call for request in requests for call in request.calls):
            if call.HasField("open_workflow"):
                away.set()
            answer = {"ping": True} if call.ping and not away.is_set() else {"refusal": refusal}
            yield pb.AttachResponse(replies=[pb.Reply(id=call.id, **answer)])

    handler = grpc.stream_stream_rpc_method_handler(
        attach, pb.AttachRequest.FromString, pb.AttachResponse.SerializeToString
    )
    with ThreadPoolExecutor() as pool:
        server = grpc.server(
            pool, [grpc.method_handlers_generic_handler("stepkeep.v1.AgentService", {"Attach": handler})]
        )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}", away, metadata
        server.stop(0).wait()


def test_a_sidecar_whose_store_is_away_is_left(storeless, relays, meanwhile):
    (address, away, metadata), (_, second) = storeless, relays
    meanwhile(lambda: eventually(away.is_set) and second.mend())
    with stepkeep.Client([address, second.address], first_contact=30) as client:
        assert client.execute("store-away", lambda: 7) == 7
    assert metadata["stepkeep-failover"] == "true"


def test_a_dead_first_address_is_passed_over_by_the_client_its_binary_and_the_saver(sidecar, dead, tmp_path):
    addresses = [dead, sidecar.address]
    with stepkeep.Client(addresses, first_contact=30) as client:
        assert client.execute("dead-first", lambda: stepkeep.checkpoint("c", 1, workspace=tmp_path).number) == 1
    with StepkeepSaver(addresses) as saver:
        checkpoint = empty_checkpoint()
        saved = saver.put({"configurable": {"thread_id": "dead-first", "checkpoint_ns": ""}}, checkpoint, {}, {})
        assert saver.get_tuple(saved).checkpoint["id"] == checkpoint["id"]


def test_the_first_contact_tries_every_address_however_short_its_patience(dead):
    with stepkeep.Client([dead, dead + "2"], first_contact=0) as client, pytest.raises(stepkeep.NoSidecar) as error:
        client.execute("nowhere", pytest.fail)
    error.match(f"{dead}: .*; {dead}2: ")


def test_every_address_of_a_list_is_checked():
    for addresses, named in {":1,sidecar,:2": "'sidecar'", " , ": "' , '", ":1 :2": "':1 :2'"}.items():
        with pytest.raises(stepkeep.Invalid, match=f"{named} is not an address"):
            stepkeep.Client(addresses)
    with pytest.raises(stepkeep.Invalid, match=r"use the address tls://b\.invalid:3"):
        stepkeep.Client(["tls://a.invalid:1", ":2", "b.invalid:3"], token="s")
    assert stepkeep.Client(" :1 , 127.0.0.1:1,unix:///a, b/s,:2,").address == ":1,unix:///a, b/s,:2"
