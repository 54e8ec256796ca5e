"""Hosts the workflow on Stepkeep, with the blocking API or with asyncio."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from workflow import RunAll, Workflow, in_threads

import stepkeep
from stepkeep import aio


@contextmanager
def open_blocking(address: str, workflow: Workflow) -> Iterator[RunAll]:
    def bench(steps: int) -> bool:
        return workflow.body(steps, lambda i: stepkeep.run("step", workflow.step, i))

    with stepkeep.Client(address) as client:
        yield in_threads(lambda workflow_id, steps: client.execute(workflow_id, bench, steps, name="bench"))


@contextmanager
def open_asyncio(address: str, workflow: Workflow) -> Iterator[RunAll]:
    async def step(i: int) -> str:
        return workflow.step(i)

    async def bench(steps: int) -> bool:
        return await workflow.async_body(steps, lambda i: aio.run("step", step, i))

    async def connect() -> aio.Client:
        return aio.Client(address)

    async def run_all(client: aio.Client, ids: Sequence[str], steps: int) -> None:
        await asyncio.gather(*(client.execute(workflow_id, bench, steps, name="bench") for workflow_id in ids))

    with asyncio.Runner() as loop:
        client = loop.run(connect())
        try:
            yield lambda ids, steps: loop.run(run_all(client, ids, steps))
        finally:
            loop.run(client.close())
