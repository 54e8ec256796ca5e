"""A research agent that is killed halfway, and resumes without paying for anything twice.

Start a sidecar with `stepkeep serve`, then:

    python agent.py --crash
    python agent.py
"""

import argparse
import os
import signal
import sys
from dataclasses import dataclass

import stepkeep


@dataclass
class Plan:
    questions: list[str]


def make_plan(topic: str) -> Plan:
    print(f"planning {topic}", flush=True)
    return Plan([f"{question} {topic}" for question in ("who studies", "what causes", "what follows from")])


def search(question: str) -> str:
    print(f"searching: {question}", flush=True)
    return f"notes on {question}"


def publish(notes: list[str]) -> str:
    print("publishing", flush=True)
    return f"a report with {len(notes)} sections"


def research(topic: str, crash: bool) -> str:
    plan = stepkeep.run("plan", make_plan, topic, input=topic)
    notes: list[str] = []
    for question in plan.questions:
        if crash and len(notes) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        notes.append(stepkeep.run("search", search, question, input=question, retry=stepkeep.Retry()))
        stepkeep.progress(len(notes), len(plan.questions))
    return stepkeep.run("publish", publish, notes, at_most_once=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--id", default="research-tides", help="the workflow's ID")
    parser.add_argument("--crash", action="store_true", help="die after the second search")
    arguments = parser.parse_args()
    try:
        with stepkeep.Client() as client:
            print(client.execute(arguments.id, lambda topic: research(topic, arguments.crash), "tides"))
    except stepkeep.StepkeepError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
