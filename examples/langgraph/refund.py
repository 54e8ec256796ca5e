"""A LangGraph graph that waits for a person, in as many processes as it takes.

With `stepkeep serve` running:

    python refund.py order-7        # looks the order up, asks, and exits
    python refund.py order-7 yes    # goes on from the question
    stepkeep checkpoint list langgraph/order-7
"""

import argparse
from typing import TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from stepkeep.langgraph import StepkeepSaver


class Refund(TypedDict, total=False):
    order: str
    amount: int
    decision: str


def look_up(state: Refund) -> Refund:
    print("looking up", state["order"])
    return {"amount": 40}


def decide(state: Refund) -> Refund:
    answer = interrupt(f"refund {state['amount']} for {state['order']}?")
    return {"decision": "approved" if answer == "yes" else "denied"}


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask for a refund, or answer the question.")
    parser.add_argument("order")
    parser.add_argument("answer", nargs="?", choices=["yes", "no"])
    arguments = parser.parse_args()
    config: RunnableConfig = {"configurable": {"thread_id": arguments.order}}

    with StepkeepSaver() as saver:
        builder = StateGraph(Refund).add_sequence([look_up, decide]).add_edge(START, "look_up")
        graph = builder.compile(checkpointer=saver)

        # A new input would start the graph over, whereas None goes on from where it stopped.
        begun = graph.get_state(config).created_at is not None
        state = graph.invoke(None if begun else {"order": arguments.order}, config, durability="sync")
        if arguments.answer and "decision" not in state:
            state = graph.invoke(Command(resume=arguments.answer), config, durability="sync")
        print(state.get("decision") or state["__interrupt__"][0].value)


if __name__ == "__main__":
    main()
