"""One thread, saved by processes whose clocks disagree."""

import operator
import time
from itertools import permutations
from types import SimpleNamespace
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from stepkeep.langgraph import StepkeepSaver


class State(TypedDict):
    said: Annotated[list[str], operator.add]


@pytest.fixture
def saver(sidecar):
    with StepkeepSaver(sidecar.address) as saver:
        yield saver


@pytest.fixture
def config():
    return {"configurable": {"thread_id": str(uuid4())}}


@pytest.fixture
def set_clock(monkeypatch):
    """Has LangGraph make its IDs as a new process would whose clock is off by so many hours."""

    def set_to(hours):
        offset = hours * 3600 * 10**9
        monkeypatch.setattr(checkpoint_ids, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + offset))
        monkeypatch.setattr(checkpoint_ids, "_last_v6_timestamp", None)

    return set_to


def one_node(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


def listen(state):
    return {}


def id_of(config):
    return config and config["configurable"]["checkpoint_id"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_every_turn_is_loaded_and_listed_after_its_parent(saver, config, set_clock, durability):
    graph, turns = one_node(listen).compile(checkpointer=saver), []
    for hours in (0, -1, 2, -3, -3, 0):
        set_clock(hours)
        turns.append(f"turn {len(turns)}")
        graph.invoke({"said": turns[-1:]}, config, durability=durability)
        assert graph.get_state(config).values["said"] == turns

    history = [*saver.list(config)]
    assert history[0] == saver.get_tuple(config)
    assert [id_of(found.parent_config) for found in history] == [*(id_of(found.config) for found in history[1:]), None]
    for index, found in enumerate(history):
        assert [*saver.list(config, before=found.config, limit=1)] == history[index + 1 : index + 2]


@pytest.mark.parametrize("hours", [0, -1])
def test_a_thread_goes_on_from_a_fork(saver, config, set_clock, hours):
    graph = one_node(listen).compile(checkpointer=saver)
    graph.invoke({"said": ["first"]}, config)
    first = graph.get_state(config).config
    graph.invoke({"said": ["second"]}, config)
    second = graph.get_state(config).config

    set_clock(hours)
    fork = graph.update_state(first, {"said": ["instead"]})
    assert id_of(graph.get_state(config).config) == id_of(next(graph.get_state_history(config)).config) == id_of(fork)
    assert graph.invoke({"said": ["third"]}, config)["said"] == ["first", "instead", "third"]

    set_clock(2 * hours)
    graph.invoke({"said": ["after all"]}, second)
    assert graph.get_state(config).values["said"] == ["first", "second", "after all"]


def test_a_subgraph_is_resumed_under_a_slow_clock(saver, config, set_clock):
    inner = StateGraph(State).add_sequence(
        [("a", lambda _: {"said": [interrupt("a?")]}), ("b", lambda _: {"said": [interrupt("b?")]})]
    )
    graph = one_node(inner.add_edge(START, "a").compile()).compile(checkpointer=saver)
    graph.invoke({"said": []}, config)
    for hours, answer in [(-1, "a"), (-2, "b")]:
        set_clock(hours)
        graph.invoke(Command(resume=answer), config)
    assert graph.get_state(config).values["said"] == ["a", "b"]


def test_time_travel_runs_a_subgraph_again_that_a_slow_clock_began(saver, config, set_clock):
    ran = []
    inner = one_node(lambda _: ran.append("inner")).compile()
    graph = one_node(inner).compile(checkpointer=saver, interrupt_before=["node"])
    graph.invoke({"said": []}, config)
    before = graph.get_state(config).config
    set_clock(-1)
    graph.invoke(None, config)
    assert [*saver.list(config, before=before)] == [*saver.list(config)][-1:]
    graph.invoke(None, before)
    assert ran == ["inner", "inner"]


def put(saver, thread_id, checkpoint_id, parent):
    config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": parent}}
    saver.put(config, generate_checkpoint(checkpoint_id=checkpoint_id), {}, {})


def newest_and_history(saver, thread_id):
    config = {"configurable": {"thread_id": thread_id}}
    return id_of(saver.get_tuple(config).config), "".join(id_of(found.config) for found in saver.list(config))


def test_a_history_may_be_copied_in_any_order(saver):
    for order in permutations([("a", None), ("b", "a"), ("c", "b"), ("d", "c")]):
        thread_id = str(uuid4())
        for checkpoint_id, parent in order:
            put(saver, thread_id, checkpoint_id, parent)
        assert newest_and_history(saver, thread_id) == ("d", "dcba"), order


def test_saving_an_old_checkpoint_again_does_not_take_the_thread_back(saver):
    thread_id = str(uuid4())
    for checkpoint_id, parent in 2 * [("y", None), ("z", "y"), ("a", "z"), ("b", "a")] + [("z", "y")]:
        put(saver, thread_id, checkpoint_id, parent)
    assert newest_and_history(saver, thread_id) == ("b", "bazy")
