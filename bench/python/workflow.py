"""The workflow that every system runs, as in cmd/worker/workflow.go."""

import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

# Runs one workflow for each ID, all at once and each of so many steps, and returns when all have ended.
RunAll = Callable[[Sequence[str], int], None]


class Workflow:
    """The body and the step of the workflow, and what they have observed.

    Threads share the lists without a lock, because appending to a list is atomic.
    """

    def __init__(self, results: Sequence[str]) -> None:
        self._results = results
        self.executed: list[int] = []
        self.gaps_ns: list[int] = []

    def step(self, i: int) -> str:
        self.executed.append(i)
        return self._result_of(i)

    def body(self, steps: int, durably: Callable[[int], str]) -> bool:
        """Runs the steps in sequence. `durably` must run `step` as one durable step."""
        last = time.perf_counter_ns()
        for i in range(steps):
            last = self._record(i, durably(i), last)
        return True

    async def async_body(self, steps: int, durably: Callable[[int], Awaitable[str]]) -> bool:
        """The same as `body`, for asyncio."""
        last = time.perf_counter_ns()
        for i in range(steps):
            last = self._record(i, await durably(i), last)
        return True

    def _result_of(self, i: int) -> str:
        return self._results[i % len(self._results)]

    def _record(self, i: int, result: str, last: int) -> int:
        """Checks a step's result, keeps the time since the last one, and returns the time now."""
        if result != self._result_of(i):
            raise ValueError(f"step {i} gave the wrong result")
        now = time.perf_counter_ns()
        self.gaps_ns.append(now - last)
        return now


def in_threads(run: Callable[[str, int], object]) -> RunAll:
    """Gives each workflow a thread, in which `run` is called with its ID and its number of steps."""

    def run_all(ids: Sequence[str], steps: int) -> None:
        with ThreadPoolExecutor(len(ids)) as threads:
            running = [threads.submit(run, workflow_id, steps) for workflow_id in ids]
            for future in running:
                future.result()

    return run_all
