"""What a saver remembers of a thread spares it calls, and never changes what it stores or returns."""

import random
from contextlib import ExitStack, closing
from uuid import uuid4

import pytest
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.graph import START, MessagesState, StateGraph

from stepkeep import _pb as pb
from stepkeep._runtime.drive import block
from stepkeep._transport.connection import Connection
from stepkeep.langgraph import StepkeepSaver
from stepkeep.langgraph._cache import MAX_NAMES, Cache, Seen

LARGE = random.Random(1).randbytes(20_000).hex()


@pytest.fixture
def new_saver(sidecar):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(StepkeepSaver(sidecar.address))


@pytest.fixture
def thread():
    return str(uuid4())


@pytest.fixture
def sent(monkeypatch):
    """A copy of every request that is made."""
    requests = []
    send = Connection.call

    def call(self, request):
        requests.append(type(request).FromString(request.SerializeToString()))
        return send(self, request)

    monkeypatch.setattr(Connection, "call", call)
    return requests


def at(thread, checkpoint_id=None):
    return {"configurable": {"thread_id": thread, "checkpoint_ns": "", "checkpoint_id": checkpoint_id}}


def put(saver, thread, parent, checkpoint_id, value=None):
    checkpoint = generate_checkpoint(checkpoint_id=checkpoint_id, channel_values={"value": value})
    checkpoint["ts"] = "2000-01-01T00:00:00+00:00"
    saver.put(at(thread, parent), checkpoint, {"source": "loop", "step": 0}, {})


def newest(saver, thread):
    found = saver.get_tuple(at(thread))
    return found and (found.checkpoint["id"], found.checkpoint["channel_values"]["value"], found.pending_writes)


def records(sidecar, thread):
    """Returns the number, name, note and bytes of each of a thread's records, but for the first."""
    workflow_id = f"langgraph/{thread}"
    found = []
    with closing(Connection(sidecar.address)) as connection:
        page = block(connection.call(pb.ListCheckpointsRequest(workflow_id=workflow_id, page_size=1000)))
        for listed in page.checkpoints[:-1]:
            request = pb.LoadCheckpointRequest(workflow_id=workflow_id, checkpoint=str(listed.number))
            data = block(connection.call(request)).state.data
            found.append((listed.number, listed.name, listed.last_completed_step, data))
    return found


def chat(saver):
    builder = StateGraph(MessagesState).add_node("answer", lambda _: {"messages": [("ai", "yes")]})
    return builder.add_edge(START, "answer").compile(checkpointer=saver)


def test_a_turn_is_one_load_and_five_saves_of_only_the_new_bytes(new_saver, thread, sent):
    graph = chat(new_saver())
    config = {"configurable": {"thread_id": thread}}
    for question in (LARGE, "and then?", "and then?"):
        sent.clear()
        state = graph.invoke({"messages": [question]}, config, durability="sync")

    assert [type(request) for request in sent] == [pb.LoadCheckpointRequest] + 5 * [pb.SaveCheckpointRequest]
    assert sent[0].state_as_blob
    assert sum(request.ByteSize() for request in sent) < len(LARGE) // 2
    assert [message.content for message in state["messages"][::2]] == [LARGE, "and then?", "and then?"]
    assert chat(new_saver()).get_state(config).values == state


def test_a_saver_sees_what_another_has_saved_since(new_saver, thread):
    saver, other = new_saver(), new_saver()
    put(saver, thread, None, "a", LARGE)
    put(saver, thread, "a", "b", LARGE)
    put(other, thread, "a", "b", LARGE + "saved again")
    assert newest(saver, thread) == ("b", LARGE + "saved again", [])
    other.put_writes(at(thread, "b"), [("x", 1)], "task")
    assert newest(saver, thread) == ("b", LARGE + "saved again", [("task", "x", 1)])
    put(other, thread, "b", "c", "newer")
    assert newest(saver, thread) == ("c", "newer", [])


def test_writes_follow_those_that_the_saver_has_not_seen(new_saver, thread):
    saver, other = new_saver(), new_saver()
    put(saver, thread, None, "a")
    for task, writer in enumerate([other, saver, other, saver, saver]):
        writer.put_writes(at(thread, "a"), [("x", task)], str(task))
    assert newest(saver, thread) == ("a", None, [(str(task), "x", task) for task in range(5)])


@pytest.mark.parametrize("first_use", ["load", "checkpoint", "writes"])
def test_a_thread_that_is_made_anew_with_the_same_numbers_is_not_taken_for_the_old(new_saver, thread, first_use):
    saver, other = new_saver(), new_saver()
    put(saver, thread, None, "a", LARGE)
    saver.put_writes(at(thread, "a"), [("x", "old")], "old task")
    other.delete_thread(thread)
    put(other, thread, None, "z", "new")
    other.put_writes(at(thread, "z"), [("x", "new")], "new task")

    if first_use == "checkpoint":
        put(saver, thread, "a", "b", LARGE)
        assert saver.get_tuple(at(thread, "b")).checkpoint["channel_values"]["value"] == LARGE
    if first_use == "writes":
        saver.put_writes(at(thread, "a"), [("x", "late")], "late task")
        put(other, thread, None, "a")
        assert other.get_tuple(at(thread, "a")).pending_writes == [("late task", "x", "late")]
    assert newest(saver, thread) == ("z", "new", [("new task", "x", "new")])


def test_a_save_to_a_thread_that_another_has_deleted_makes_a_thread_again(new_saver, thread):
    saver, other = new_saver(), new_saver()
    put(saver, thread, None, "a")
    other.delete_thread(thread)
    saver.put_writes(at(thread, "a"), [("x", 1)], "task")
    assert newest(other, thread) is None
    put(saver, thread, None, "a")
    assert newest(other, thread) == ("a", None, [("task", "x", 1)])


@pytest.mark.parametrize("seed", range(3))
def test_savers_that_remember_store_and_return_what_one_that_forgets_does(sidecar, new_saver, thread, seed):
    rng = random.Random(seed)
    savers, forgetful = [new_saver(), new_saver()], new_saver()
    twin = f"{thread}-twin"
    saver = savers[0]
    ids = ["500"]

    def both(action):
        forgetful._cache = Cache()
        assert action(saver, thread) == action(forgetful, twin)

    def act():
        parent = ids[-1] if rng.random() < 0.8 else rng.choice(ids)
        value = rng.choice(["", LARGE]) + str(rng.random())
        match rng.choices(["checkpoint", "writes", "load", "delete"], [12, 8, 8, 1])[0]:
            case "checkpoint":
                ids.append(str(int(parent) + rng.choice([1, 2, 3, 4, 0, -2])))
                both(lambda saver, thread: put(saver, thread, parent, ids[-1], value))
            case "writes":
                both(lambda saver, thread: saver.put_writes(at(thread, parent), [("x", value)], value[-8:]))
            case "load":
                both(newest)
            case "delete":
                both(lambda saver, thread: saver.delete_thread(thread))

    for _ in range(80):
        if rng.random() < 0.25:
            saver = rng.choice(savers)
        act()
    both(lambda saver, thread: put(saver, thread, ids[-1], "999"))
    assert records(sidecar, thread) == records(sidecar, twin)


def test_a_sidecar_that_ignores_conditions_on_request_ids_is_not_relied_on(new_saver, thread, monkeypatch):
    saver, reader, other = new_saver(), new_saver(), new_saver()
    put(saver, thread, None, "a")
    assert newest(reader, thread) == ("a", None, [])
    other.put_writes(at(thread, "a"), [("x", 1)], "1")
    send = Connection.call

    async def call_an_old_sidecar(self, request):
        for field in {"if_request_ids", "follower", "state_as_blob"} & set(request.DESCRIPTOR.fields_by_name):
            request.ClearField(field)
        reply = await send(self, request)
        if "request_id" in reply.DESCRIPTOR.fields_by_name:
            reply.ClearField("request_id")
        return reply

    monkeypatch.setattr(Connection, "call", call_an_old_sidecar)
    saver.put_writes(at(thread, "a"), [("x", 2)], "2")
    assert newest(reader, thread) == ("a", None, [("1", "x", 1), ("2", "x", 2)])
    put(saver, thread, "a", "b", "second")
    assert newest(reader, thread) == ("b", "second", [])


def test_the_cache_drops_the_names_that_were_noted_longest_ago():
    cache = Cache()
    seen = Seen("name", "request")
    for name in [*range(MAX_NAMES), 0, MAX_NAMES]:
        cache.put("w", str(name), seen)
    assert [name for name in range(MAX_NAMES + 1) if cache.get("w", str(name)) is None] == [1]
