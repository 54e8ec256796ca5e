"""Runs batches of workflows for the Go worker, which describes the messages in cmd/worker/foreign.go."""

import json
import platform
import sys
import time
from contextlib import AbstractContextManager

from workflow import RunAll, Workflow


def open_system(peer: str, target: str, workflow: Workflow) -> AbstractContextManager[RunAll]:
    # Only the system that is measured is imported, so that the other adds no memory and no threads.
    match peer:
        case "stepkeep-python":
            from on_stepkeep import open_blocking

            return open_blocking(target, workflow)
        case "stepkeep-python-asyncio":
            from on_stepkeep import open_asyncio

            return open_asyncio(target, workflow)
        case "dbos-python-sqlite" | "dbos-python-sqlite-wal":
            from on_dbos import open_sqlite

            return open_sqlite(target, workflow, wal=peer.endswith("-wal"))
        case _:
            raise SystemExit(f"no Python system is named {peer!r}; see bench/README.md")


def main() -> None:
    setup = json.loads(sys.stdin.readline())
    workflow = Workflow(setup["results"])
    with open_system(setup["peer"], setup["target"], workflow) as run_all:
        for line in sys.stdin:
            batch = json.loads(line)
            workflow.executed.clear()
            workflow.gaps_ns.clear()
            start = time.perf_counter_ns()
            run_all(batch["ids"], batch["steps"])
            outcome = {
                "wallNs": time.perf_counter_ns() - start,
                "gapsNs": workflow.gaps_ns,
                "executed": len(workflow.executed),
                "runtime": f"Python {platform.python_version()}",
            }
            print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
