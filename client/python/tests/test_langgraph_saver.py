"""The saver's own calls, against a real sidecar."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import INTERRUPT
from processes import Sidecar

from stepkeep import Conflict, Damaged, Invalid, StepkeepError
from stepkeep import _pb as pb
from stepkeep._runtime.drive import block
from stepkeep._transport.connection import Connection
from stepkeep.langgraph import StepkeepSaver, _record


@pytest.fixture
def saver(sidecar):
    with StepkeepSaver(sidecar.address) as saver:
        yield saver


@pytest.fixture
def thread():
    return str(uuid4())


def at(thread, namespace="", checkpoint_id=None):
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


def put(saver, config, value=None, checkpoint_id=None):
    checkpoint = generate_checkpoint(checkpoint_id=checkpoint_id, channel_values={"value": value})
    return saver.put(config, checkpoint, {"source": "loop", "step": 0}, {})


def value_of(found):
    return found.checkpoint["channel_values"]["value"]


def call(sidecar, request):
    """Calls the sidecar as a program other than the saver would."""
    with closing(Connection(sidecar.address)) as connection:
        block(connection.call(request))


def save_raw(sidecar, workflow_id, name, data):
    call(sidecar, pb.SaveCheckpointRequest(workflow_id=workflow_id, name=name, state={"data": data}))


async def test_passes_the_base_capabilities_of_the_conformance_suite(saver):
    @checkpointer_test(name="StepkeepSaver")
    async def registered():
        yield saver

    report = await validate(registered)
    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()
    passed = {name for name, result in report.results.items() if result.tests_passed}
    assert passed == {"put", "put_writes", "get_tuple", "list", "delete_thread"}


LONG = "é" * 300
AWKWARD = [
    "",
    " ",
    "%20",
    "a b",
    "a/b",
    "7",
    "@trusted",
    "\0\n\x1b[2J\x85",
    "\ud800",
    "\ud801",
    "?",
    "世界",
    "é",
    "e\u0301",
]
AWKWARD += [LONG + "a", LONG + "b", _record.workflow_id(LONG + "a").removeprefix("langgraph/")]


def test_no_two_thread_ids_collide(saver):
    for index, thread in enumerate(AWKWARD):
        put(saver, at(thread), index)
    assert [value_of(saver.get_tuple(at(thread))) for thread in AWKWARD] == [*range(len(AWKWARD))]
    for thread in AWKWARD:
        assert [found.config["configurable"]["thread_id"] for found in saver.list(at(thread))] == [thread]
        saver.delete_thread(thread)
        assert saver.get_tuple(at(thread)) is None


def test_no_two_namespaces_or_tasks_collide(saver, thread):
    for index, text in enumerate(AWKWARD):
        saver.put_writes(put(saver, at(thread, text), index, "same id"), [(text, index)], text, text)
    for index, text in enumerate(AWKWARD):
        (listed,) = saver.list(at(thread, text))
        assert listed == saver.get_tuple(at(thread, text))
        assert (listed.config, value_of(listed)) == (at(thread, text, "same id"), index)
        assert listed.pending_writes == [(text, text, index)]
    assert len([*saver.list({"configurable": {"thread_id": thread}})]) == len(AWKWARD)


def test_refuses_ids_that_it_cannot_keep(saver, thread):
    with pytest.raises(Invalid, match=r"101 bytes .* limit of 100"):
        put(saver, at(thread), checkpoint_id="x" * 101)
    with pytest.raises(Invalid, match="thread_id is None"):
        put(saver, at(None))
    longest = put(saver, at(thread, "n" * 140), checkpoint_id="x" * 100)
    assert saver.get_tuple(longest).config == longest


def test_without_parents_the_newest_is_the_greatest_id_whatever_the_order_of_saving(saver, thread):
    for checkpoint_id, value in [("b", "b"), ("c", "c"), ("a", "a"), ("b", "b again")]:
        put(saver, at(thread), value, checkpoint_id)
    assert value_of(saver.get_tuple(at(thread))) == "c"
    assert [value_of(found) for found in saver.list(at(thread))] == ["c", "b again", "a"]
    assert [value_of(found) for found in saver.list(at(thread, "", "a"))] == ["a"]


def test_writes_may_come_before_their_checkpoint_and_merge_by_position(saver, thread):
    config = at(thread, "", "a")
    saver.put_writes(config, [("x", "first")], "task 1", "~z")
    assert saver.get_tuple(at(thread)) is None
    put(saver, at(thread), checkpoint_id="a")
    put(saver, config, checkpoint_id="b")
    saver.put_writes(config, [("x", "ignored"), ("y", "added")], "task 1", "~z")
    saver.put_writes(config, [(INTERRUPT, "replaced")], "task 2", "~a")
    saver.put_writes(config, [(INTERRUPT, "last")], "task 2", "~a")
    assert saver.get_tuple(config).pending_writes == [
        ("task 2", INTERRUPT, "last"),
        ("task 1", "x", "first"),
        ("task 1", "y", "added"),
    ]


def test_savers_that_race_to_create_and_write_a_thread_lose_nothing(sidecar, saver, thread):
    def write(writer):
        with StepkeepSaver(sidecar.address) as own:
            for n in range(5):
                own.put_writes(at(thread, "", "0"), [("x", n)], f"{writer}.{n}")
                put(own, at(thread), checkpoint_id=f"{n}.{writer}")

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(write, range(4))]
    assert len(saver.get_tuple(put(saver, at(thread), checkpoint_id="0")).pending_writes) == 20
    assert saver.get_tuple(at(thread)).checkpoint["id"] == "4.3"


def test_takes_over_a_thread_whose_creator_died(sidecar, saver, thread):
    request = pb.OpenWorkflowRequest(
        workflow_id=f"langgraph/{thread}",
        input=pb.Value(json=json.dumps({"thread_id": thread})),
        labels={"langgraph": "thread"},
        version="langgraph/1",
        lease_ttl={"nanos": 200_000_000},
    )
    call(sidecar, request)
    assert saver.get_tuple(at(thread)) is None
    assert value_of(saver.get_tuple(put(saver, at(thread), "kept"))) == "kept"


def test_values_over_the_size_of_a_message_come_back(saver, thread):
    large = os.urandom(5 << 20)
    saver.put_writes(put(saver, at(thread), large), [("x", large)], "task")
    found = saver.get_tuple(at(thread))
    assert (value_of(found), found.pending_writes) == (large, [("task", "x", large)])


def test_loading_the_newest_reads_as_much_of_a_long_thread_as_of_a_short_one(sidecar, saver, thread, monkeypatch):
    sent, send = [], Connection.call
    monkeypatch.setattr(Connection, "call", lambda self, request: sent.append(type(request)) or send(self, request))
    for turns in (1, 20):
        for _ in range(turns):
            saver.put_writes(put(saver, at(thread)), [("x", 1)], "task")
        sent.clear()
        with StepkeepSaver(sidecar.address) as newcomer:
            assert newcomer.get_tuple(at(thread)).pending_writes
        assert sent == [pb.GetWorkflowRequest] + 3 * [pb.LoadCheckpointRequest]
        sent.clear()
        assert saver.get_tuple(at(thread)).pending_writes
        assert sent == 2 * [pb.LoadCheckpointRequest]
        sent.clear()
        assert saver.get_tuple(at(thread, "new subgraph")) is None
        assert sent == [pb.GetWorkflowRequest, pb.LoadCheckpointRequest]


async def test_a_blocking_call_on_an_event_loop_does_not_wait_for_its_tasks(saver, thread):
    config = put(saver, at(thread))
    writing = asyncio.create_task(saver.aput_writes(config, [("x", 1)], "async"))
    await asyncio.sleep(0)
    saver.put_writes(config, [("x", 2)], "sync")
    await writing
    assert saver.get_tuple(config).pending_writes == [("async", "x", 1), ("sync", "x", 2)]


def test_a_save_that_is_sent_again_is_kept_once(sidecar, saver, thread, monkeypatch):
    send = Connection.call

    async def twice(self, request):
        await send(self, request)
        return await send(self, request)

    monkeypatch.setattr(Connection, "call", twice)
    saver.put_writes(put(saver, at(thread)), [("x", 1)], "task")
    listed = sidecar.cli("checkpoint", "list", f"langgraph/{thread}")["checkpoints"]
    assert [record["name"].split()[0] for record in listed] == ["writes", "newest", "checkpoint", "thread"]
    saver.delete_thread(thread)
    assert saver.get_tuple(at(thread)) is None


def test_a_thread_that_is_deleted_in_the_middle_of_a_save_is_left_empty(sidecar, saver, thread, monkeypatch):
    send = Connection.call

    async def then_delete(self, request):
        reply = await send(self, request)
        if getattr(request, "name", "").startswith("checkpoint"):
            for command in ("cancel", "delete"):
                sidecar.cli(command, f"langgraph/{thread}")
        return reply

    monkeypatch.setattr(Connection, "call", then_delete)
    put(saver, at(thread))
    assert saver.get_tuple(at(thread)) is None


def test_a_rewind_by_an_operator_takes_the_thread_back(sidecar, saver, thread):
    first = put(saver, at(thread), "first")
    saver.put_writes(first, [("x", "set aside")], "task")
    put(saver, first, "set aside")
    sidecar.cli("rewind", f"langgraph/{thread}", "3")
    saver.put_writes(first, [("x", "anew")], "task")
    (found,) = saver.list(at(thread))
    assert found == saver.get_tuple(at(thread))
    assert (value_of(found), found.pending_writes) == ("first", [("task", "x", "anew")])


def test_leaves_alone_a_workflow_that_is_not_a_thread(sidecar, saver, thread):
    for workflow_id in (thread, f"langgraph/{thread}"):
        save_raw(sidecar, workflow_id, "checkpoint", b"someone else's")
    for use in (
        lambda: saver.get_tuple(at(thread)),
        lambda: [*saver.list(at(thread))],
        lambda: put(saver, at(thread)),
        lambda: saver.put_writes(at(thread, "", "a"), [("x", 1)], "task"),
        lambda: saver.delete_thread(thread),
    ):
        with pytest.raises(Conflict, match="is not a LangGraph thread"):
            use()
    for workflow_id in (thread, f"langgraph/{thread}"):
        assert len(sidecar.cli("checkpoint", "list", workflow_id)["checkpoints"]) == 1


def test_a_deleted_thread_starts_afresh_and_a_canceled_one_takes_no_more(sidecar, saver, thread):
    old = put(saver, at(thread), "old")
    sidecar.cli("cancel", f"langgraph/{thread}")
    with pytest.raises(StepkeepError, match="canceled"):
        put(saver, old)
    assert value_of(saver.get_tuple(at(thread))) == "old"
    saver.delete_thread(thread)
    put(saver, at(thread), "new")
    assert [value_of(found) for found in saver.list(at(thread))] == ["new"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("checkpoint / b", b"not a record"),
        ("checkpoint / b", b'{"values": [["msgpack", 9]]}\ncut'),
        ("newest /", b'{"id": "missing", "values": []}\n'),
        ("writes / b", b'{"previous": 1, "values": []}\n'),
        ("writes / b", b'{"previous": 99, "values": []}\n'),
    ],
)
def test_a_record_that_makes_no_sense_is_an_error(sidecar, saver, thread, name, data):
    put(saver, put(saver, at(thread), checkpoint_id="a"), checkpoint_id="b")
    save_raw(sidecar, f"langgraph/{thread}", name, data)
    with pytest.raises(Damaged):
        saver.get_tuple(at(thread))


def test_damage_on_disk_is_an_error_and_not_an_older_checkpoint(binary, tmp_path):
    noise = os.urandom(200_000)
    sidecar = Sidecar(tmp_path)
    try:
        with StepkeepSaver(sidecar.address) as saver:
            put(saver, at("a"), noise[::-1])  # keeps the store's own keys out of the damaged blocks
            put(saver, put(saver, at("t"), "old"), noise)
            sidecar.process.terminate()  # an orderly stop moves everything into tables
            sidecar.process.communicate()
            for file in tmp_path.iterdir():
                if file.suffix in (".sst", ".blob"):
                    data = file.read_bytes()
                    for start in range(50_000, 150_000, 10_000):
                        data = data.replace(noise[start : start + 16], bytes(16))
                    file.write_bytes(data)
            sidecar.start()
            with pytest.raises(Damaged):
                saver.get_tuple(at("t"))
    finally:
        sidecar.kill()


def test_lists_every_thread_and_nothing_else(binary, tmp_path):
    sidecar = Sidecar(tmp_path)
    try:
        with StepkeepSaver(sidecar.address) as saver:
            for checkpoint_id, thread in [("1", "a b"), ("2", LONG), ("3", "a b")]:
                put(saver, at(thread), thread, checkpoint_id)
            save_raw(sidecar, "langgraph/other", "checkpoint / 4", b"")
            sidecar.cli("fork", "langgraph/a%20b", "3", "langgraph/fork")
            assert [found.config for found in saver.list(None)] == [
                at("a b", "", "3"),
                at(LONG, "", "2"),
                at("a b", "", "1"),
            ]
    finally:
        sidecar.kill()


def test_everything_goes_through_the_configured_serializer(sidecar, saver, thread):
    class Reversed(JsonPlusSerializer):
        def dumps_typed(self, obj):
            kind, data = super().dumps_typed(obj)
            return "reversed " + kind, data[::-1]

        def loads_typed(self, data):
            return super().loads_typed((data[0].removeprefix("reversed "), data[1][::-1]))

    with StepkeepSaver(sidecar.address, serde=Reversed()) as reversing:
        config = reversing.put(at(thread), generate_checkpoint(channel_values={"value": "secret"}), {"a": "secret"}, {})
        reversing.put_writes(config, [("x", "secret")], "task")
        found = reversing.get_tuple(config)
    assert (value_of(found), found.metadata["a"], found.pending_writes[0][2]) == ("secret",) * 3
    load = ["stepkeep", "checkpoint", "load", "--addr", sidecar.address, f"langgraph/{thread}"]
    stored = b"".join(subprocess.check_output([*load, number]) for number in "234")
    assert (stored.count(b"secret"), stored.count(b"terces")) == (0, 3)
    with pytest.raises(NotImplementedError, match="reversed"):
        saver.get_tuple(config)
