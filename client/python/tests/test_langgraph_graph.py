"""Real graphs on the saver."""

import json
import operator
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from processes import Sidecar, eventually

from stepkeep.langgraph import StepkeepSaver

ROOT = Path(__file__).parents[3]


class State(TypedDict):
    done: Annotated[list[str], operator.add]


@pytest.fixture(scope="module")
def restartable(binary, tmp_path_factory):
    running = Sidecar(tmp_path_factory.mktemp("data"))
    yield running
    running.kill()


@pytest.fixture
def saver(restartable):
    with StepkeepSaver(restartable.address) as saver:
        yield saver


@pytest.fixture
def config():
    return {"configurable": {"thread_id": str(uuid4())}}


def restart(sidecar):
    sidecar.kill()
    sidecar.start()


def sequence(*nodes, state=State):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0])


def noting(name, ran):
    def run(state):
        ran.append(name)
        return {"done": [name]}

    return name, run


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_finished_nodes_do_not_run_again_after_sigkill_of_agent_and_sidecar(restartable, saver, config, tmp_path, mode):
    log = tmp_path / "log"
    log.touch()
    agent = Path(__file__).with_name("langgraph_agent.py")
    command = [sys.executable, agent, restartable.address, config["configurable"]["thread_id"], log, mode]

    def fast_is_saved():
        return any(write[1:] == ("done", ["fast"]) for write in saver.get_tuple(config).pending_writes)

    with subprocess.Popen([*command, "start"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "stalled\n"
            eventually(fast_is_saved)
        finally:
            process.kill()
    restart(restartable)

    assert json.loads(subprocess.check_output([*command, "resume"])) == ["fast", "prepare", "slow", "join"]
    assert sorted(log.read_text().split()) == ["fast", "join", "prepare", "slow", "slow"]


def test_a_running_graph_rides_out_a_restart(restartable, saver, config):
    ran, killed = [], threading.Event()

    def kill(state):
        restartable.kill()
        killed.set()
        return {"done": ["kill"]}

    graph = sequence(noting("a", ran), ("kill", kill), noting("b", ran)).compile(checkpointer=saver)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(graph.invoke, {"done": []}, config, durability="sync")
        assert killed.wait(30)
        restartable.start()
        assert running.result() == graph.get_state(config).values == {"done": ["a", "kill", "b"]}
    assert ran == ["a", "b"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_interrupts_in_a_subgraph_resume_after_a_restart(restartable, saver, config, durability):
    ran = []
    ask = "ask", lambda state: {"done": [interrupt("first?"), interrupt("second?")]}
    inner = sequence(noting("prepare", ran), ask).compile()
    graph = sequence(("inner", inner), noting("after", ran)).compile(checkpointer=saver)

    asked = await graph.ainvoke({"done": []}, config, durability=durability)
    assert asked["__interrupt__"][0].value == "first?"
    restart(restartable)
    (task,) = (await graph.aget_state(config, subgraphs=True)).tasks
    assert (task.state.values, task.state.next) == ({"done": ["prepare"]}, ("ask",))
    asked = graph.invoke(Command(resume="one"), config, durability=durability)
    assert asked["__interrupt__"][0].value == "second?"
    state = await graph.ainvoke(Command(resume="two"), config, durability=durability)
    assert state == {"done": ["prepare", "one", "two", "after"]}
    assert ran == ["prepare", "after"]


def test_time_travel_replays_and_forks_and_keeps_the_old_branch(restartable, saver, config):
    ran = []
    inner = sequence(noting("b", ran)).compile()
    graph = sequence(noting("a", ran), ("inner", inner)).compile(checkpointer=saver)
    graph.invoke({"done": []}, config)
    restart(restartable)
    end, middle, *_ = history = [*graph.get_state_history(config)]
    assert [snapshot.next for snapshot in history] == [(), ("inner",), ("a",), (START,)]

    assert graph.invoke(None, middle.config) == end.values
    fork = graph.update_state(middle.config, {"done": ["edit"]})
    forked = graph.invoke(None, fork)
    assert forked == {"done": ["a", "edit", "a", "edit", "b"]}
    assert ran == ["a", "b", "b", "b"]
    assert graph.get_state(config).values == forked
    assert graph.get_state(end.config).values == end.values == {"done": ["a", "a", "b"]}


def test_only_the_failed_task_of_a_fan_out_runs_again(saver, config):
    ran = []

    def work(n):
        ran.append(n)
        if n == 29 and ran.count(n) == 1:
            eventually(lambda: len({write[0] for write in saver.get_tuple(config).pending_writes}) == 29)
            raise ConnectionError
        return {"done": [n]}

    builder = StateGraph(State).add_node(work)
    graph = builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(30)]).compile(saver)
    with pytest.raises(ConnectionError):
        graph.invoke({"done": []}, config, durability="sync")
    assert graph.invoke(None, config) == {"done": [*range(30)]}
    assert sorted(ran) == [*range(30), 29]


def test_a_delta_channel_is_rebuilt_from_its_writes(saver, config):
    def extend(state, writes):
        return [*state, *(item for write in writes for item in write)]

    class Deltas(TypedDict):
        done: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=3)]

    graph = sequence(("reply", lambda _: {"done": ["reply"]}), state=Deltas).compile(checkpointer=saver)
    for turn in "abcd":
        graph.invoke({"done": [turn]}, config)
    assert graph.get_state(config).values == {"done": [item for turn in "abcd" for item in (turn, "reply")]}


def test_the_example_asks_in_one_process_and_goes_on_in_another(sidecar):
    def run(*arguments):
        command = [sys.executable, ROOT / "examples/langgraph/refund.py", "order-70", *arguments]
        return subprocess.check_output(command, env={**os.environ, "STEPKEEP_ADDR": sidecar.address}, text=True)

    assert run() == "looking up order-70\nrefund 40 for order-70?\n"
    newest = sidecar.cli("checkpoint", "list", "langgraph/order-70")["checkpoints"][0]
    assert (newest["name"].split()[:2], newest["last_completed_step"]) == (["writes", "/"], "decide __interrupt__")
    assert run("yes") == "approved\n"


def test_the_code_in_the_docs_runs(sidecar, monkeypatch, capsys):
    monkeypatch.setenv("STEPKEEP_ADDR", sidecar.address)
    page = (ROOT / "docs/integrations/langgraph.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == page.count("```python") > 0
    names = {"__name__": __name__}
    for code, output in blocks:
        exec(code, names)
        assert capsys.readouterr().out == output
