"""A graph for the tests to kill: ADDRESS THREAD LOG sync|async start|resume.

Every node notes in LOG that it ran. On a start, the last node of the subgraph prints "stalled" and never ends.
"""

import asyncio
import json
import operator
import sys
import threading
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph

from stepkeep.langgraph import StepkeepSaver

address, thread, log, mode, action = sys.argv[1:]


class State(TypedDict):
    done: Annotated[list[str], operator.add]


def node(name):
    def run(state):
        with open(log, "a") as file:
            print(name, file=file)
        if name == "slow" and action == "start":
            print("stalled", flush=True)
            threading.Event().wait()
        return {"done": [name]}

    return name, run


inner = StateGraph(State).add_sequence([node("prepare"), node("slow")]).add_edge(START, "prepare").compile()
builder = StateGraph(State).add_node(*node("fast")).add_node("inner", inner).add_node(*node("join"))
builder.add_edge(START, "fast").add_edge(START, "inner").add_edge(["fast", "inner"], "join")

with StepkeepSaver(address) as saver:
    graph = builder.compile(checkpointer=saver)
    arguments = {"done": []} if action == "start" else None, {"configurable": {"thread_id": thread}}
    if mode == "sync":
        state = graph.invoke(*arguments, durability="sync")
    else:
        state = asyncio.run(graph.ainvoke(*arguments, durability="sync"))
print(json.dumps(state["done"]))
