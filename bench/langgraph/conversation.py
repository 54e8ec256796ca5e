"""Holds one conversation on StepkeepSaver and on SqliteSaver, and compares their disk and time."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from stepkeep.langgraph import StepkeepSaver

Opener = Callable[[Path], AbstractContextManager[BaseCheckpointSaver[Any]]]
CONFIG: RunnableConfig = {"configurable": {"thread_id": "conversation"}}
# How many times less disk than SQLite is wanted.
TARGET = 10
# Three checkpoints, and the writes of two tasks.
SAVES_PER_TURN = 5
# The least value of SQLite's `synchronous` at which it syncs its WAL at each commit.
SQLITE_FULL = 2


class Count(TypedDict):
    n: int


@contextmanager
def open_stepkeep(directory: Path) -> Iterator[StepkeepSaver]:
    command = ["stepkeep", "serve", "--data", str(directory), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as sidecar:
        try:
            assert sidecar.stdout
            with StepkeepSaver(sidecar.stdout.readline().split()[-1]) as saver:
                yield saver
        finally:
            sidecar.terminate()
    if sidecar.returncode != 0:
        raise SystemExit(f"the sidecar ended with status {sidecar.returncode}")


@contextmanager
def open_sqlite(directory: Path) -> Iterator[SqliteSaver]:
    with SqliteSaver.from_conn_string(str(directory / "checkpoints.db")) as saver:
        saver.setup()
        (synchronous,) = saver.conn.execute("PRAGMA synchronous").fetchone()
        if synchronous < SQLITE_FULL:
            raise SystemExit("this build of SQLite does not sync each commit by default")
        yield saver


OPENERS: dict[str, Opener] = {"stepkeep": open_stepkeep, "sqlite": open_sqlite}


def conversation(turns: int, size: int) -> list[str]:
    """Cuts a book into questions and answers. A question is a quarter of a turn, and no passage is used twice."""
    goroot = subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()
    book = Path(goroot, "src/testdata/Isaac.Newton-Opticks.txt").read_text(encoding="utf-8")
    if turns * size > len(book):
        raise SystemExit(f"{turns} turns of {size} characters need more than the book's {len(book)}")
    return [
        passage
        for start in range(0, turns * size, size)
        for passage in (book[start : start + size // 4], book[start + size // 4 : start + size])
    ]


def build(passages: list[str]) -> StateGraph[MessagesState]:
    def answer(state: MessagesState) -> MessagesState:
        return {"messages": [AIMessage(passages[len(state["messages"])])]}

    return StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")


def hold(saver: BaseCheckpointSaver[Any], passages: list[str]) -> float:
    """Holds the conversation, and returns how many seconds it took."""
    graph = build(passages).compile(checkpointer=saver)
    started = time.perf_counter()
    for question in passages[::2]:
        graph.invoke({"messages": [HumanMessage(question)]}, CONFIG, durability="sync")
    return time.perf_counter() - started


def measure(open_saver: Opener, passages: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        with open_saver(directory) as saver:
            seconds = hold(saver, passages)

        files = [path.stat() for path in directory.rglob("*") if path.is_file()]

        with open_saver(directory) as saver:
            kept = build(passages).compile(checkpointer=saver).get_state(CONFIG).values["messages"]
            if [message.content for message in kept] != passages:
                raise SystemExit("the conversation that was read back is not the one that was held")
            checkpoints = sum(1 for _ in saver.list(CONFIG))
    return {
        "length": sum(file.st_size for file in files),
        "allocated": sum(file.st_blocks * 512 for file in files),
        "seconds": round(seconds, 2),
        "checkpoints": checkpoints,
    }


def compare(passages: list[str], runs: int) -> dict[str, Any]:
    """Measures the savers in turn, each going first in every other run, and reports medians."""
    measured: dict[str, list[dict[str, float]]] = {name: [] for name in OPENERS}
    in_memory = []
    for run in range(runs):
        for name in sorted(OPENERS, reverse=run % 2 == 0):
            measured[name].append(measure(OPENERS[name], passages))
        in_memory.append(hold(InMemorySaver(), passages))

    stepkeep, sqlite = medians(measured["stepkeep"]), medians(measured["sqlite"])
    less_disk = {key: sqlite[key] / stepkeep[key] for key in ("length", "allocated")}
    pairs = zip(measured["stepkeep"], measured["sqlite"], strict=True)
    return {
        "stepkeep": stepkeep,
        "sqlite": sqlite,
        "in_memory": {"seconds": round(median(in_memory), 2)},
        "speed_over_sqlite": round(sqlite["seconds"] / stepkeep["seconds"], 2),
        "speed_over_sqlite_by_run": [round(theirs["seconds"] / ours["seconds"], 2) for ours, theirs in pairs],
        "times_less_disk": {key: round(ratio, 1) for key, ratio in less_disk.items()},
        "target_met": min(less_disk.values()) >= TARGET,
    }


def medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {key: median(run[key] for run in runs) for key in runs[0]}


def syncs_per_turn(name: str, turns: int, size: int) -> float:
    """Counts with strace what a saver syncs in a turn, and fails if that is less than once for each save."""

    def count(turns: int) -> int:
        with tempfile.NamedTemporaryFile("r") as trace:
            strace = ["strace", "--follow-forks", "--trace=fsync,fdatasync", "--output", trace.name]
            program = [sys.executable, __file__, f"--only={name}", f"--turns={turns}", f"--size={size}"]
            subprocess.run([*strace, *program], check=True)
            return trace.read().count("sync(")

    # The first turn is subtracted, and with it the syncs of opening and closing a store.
    syncs = (count(turns + 1) - count(1)) / turns
    if syncs < SAVES_PER_TURN:
        raise SystemExit(f"{name} made {syncs:.2f} syncs in a turn of {SAVES_PER_TURN} saves")
    return round(syncs, 2)


def load_newest(*lengths: int) -> dict[int, float]:
    """The median time, in ms, to load the newest checkpoint of threads whose state does not grow, in turns."""
    builder = StateGraph(Count).add_node("count", lambda state: {"n": state["n"] + 1}).add_edge(START, "count")
    configs = {turns: RunnableConfig(configurable={"thread_id": turns}) for turns in lengths}
    times: dict[int, list[float]] = {turns: [] for turns in lengths}
    with tempfile.TemporaryDirectory() as scratch, open_stepkeep(Path(scratch)) as saver:
        graph = builder.compile(checkpointer=saver)
        for turns, config in configs.items():
            for turn in range(turns):
                graph.invoke(Count(n=turn), config)
        for turns in lengths * 501:
            started = time.perf_counter()
            saver.get_tuple(configs[turns])
            times[turns].append(time.perf_counter() - started)
    return {turns: round(median(taken) * 1000, 2) for turns, taken in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--size", type=int, default=2048, help="characters in a turn")
    parser.add_argument("--runs", type=int, default=5, help="how often each saver holds the conversation")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--load", action="store_true", help="instead, time loading a short and a long thread")
    instead.add_argument("--syncs", action="store_true", help="instead, check that each saver syncs every save")
    instead.add_argument("--only", choices=OPENERS, help="instead, hold the conversation once, for a profiler")
    arguments = parser.parse_args()
    turns, size = arguments.turns, arguments.size

    if arguments.load:
        print(json.dumps({"load_ms_by_turns": load_newest(1, turns)}))
    elif arguments.syncs:
        syncs = {name: syncs_per_turn(name, turns, size) for name in OPENERS}
        print(json.dumps({"saves_per_turn": SAVES_PER_TURN, "syncs_per_turn": syncs}))
    elif arguments.only:
        with tempfile.TemporaryDirectory() as scratch, OPENERS[arguments.only](Path(scratch)) as saver:
            hold(saver, conversation(turns, size))
    else:
        versions = {name: version(name) for name in ("langgraph", "langgraph-checkpoint-sqlite")}
        settings = {"turns": turns, "size": size, "runs": arguments.runs, "versions": versions}
        print(json.dumps(settings | compare(conversation(turns, size), arguments.runs)))


if __name__ == "__main__":
    main()
