"""Holds one conversation on StepkeepSaver and on SqliteSaver, and compares their disk and time."""

import argparse
import json
import subprocess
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
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from stepkeep.langgraph import StepkeepSaver

Opener = Callable[[Path], AbstractContextManager[BaseCheckpointSaver[Any]]]
CONFIG: RunnableConfig = {"configurable": {"thread_id": "conversation"}}
TARGET = 10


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


def open_sqlite(directory: Path) -> AbstractContextManager[SqliteSaver]:
    return SqliteSaver.from_conn_string(str(directory / "checkpoints.db"))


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


def measure(open_saver: Opener, passages: list[str]) -> dict[str, float]:
    def answer(state: MessagesState) -> MessagesState:
        return {"messages": [AIMessage(passages[len(state["messages"])])]}

    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        with open_saver(directory) as saver:
            graph = builder.compile(checkpointer=saver)
            started = time.perf_counter()
            for question in passages[::2]:
                graph.invoke({"messages": [HumanMessage(question)]}, CONFIG, durability="sync")
            seconds = time.perf_counter() - started

        files = [path.stat() for path in directory.rglob("*") if path.is_file()]

        with open_saver(directory) as saver:
            kept = builder.compile(checkpointer=saver).get_state(CONFIG).values["messages"]
            if [message.content for message in kept] != passages:
                raise SystemExit("the conversation that was read back is not the one that was held")
            checkpoints = sum(1 for _ in saver.list(CONFIG))
    return {
        "length": sum(file.st_size for file in files),
        "allocated": sum(file.st_blocks * 512 for file in files),
        "seconds": round(seconds, 2),
        "checkpoints": checkpoints,
    }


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
    parser.add_argument("--load", action="store_true", help="instead, time loading a short and a long thread")
    arguments = parser.parse_args()
    if arguments.load:
        print(json.dumps({"load_ms_by_turns": load_newest(1, arguments.turns)}))
        return

    passages = conversation(arguments.turns, arguments.size)
    stepkeep, sqlite = measure(open_stepkeep, passages), measure(open_sqlite, passages)
    ratios = {key: sqlite[key] / stepkeep[key] for key in ("length", "allocated")}
    report = {
        "turns": arguments.turns,
        "size": arguments.size,
        "versions": {name: version(name) for name in ("langgraph", "langgraph-checkpoint-sqlite")},
        "stepkeep": stepkeep,
        "sqlite": sqlite,
        "times_less_disk": {key: round(ratio, 1) for key, ratio in ratios.items()},
        "target_met": min(ratios.values()) >= TARGET,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
