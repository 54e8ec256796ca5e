"""Timeouts in a workflow that a worker unloads or drains."""

import asyncio
import contextlib
import gc

import pytest
from apis import serving
from processes import eventually
from timeouts import (
    DAY,
    SlowOnce,
    with_a_sleep_beside_it,
    with_wait,
)

from stepkeep import aio

pytestmark = pytest.mark.parametrize("sk", ["asyncio"], indirect=True)


async def test_a_cut_off_during_a_drain_is_no_outcome(sk, meanwhile):
    workers = []

    async def workflow():
        task = asyncio.create_task(aio.run("slow", SlowOnce()))
        await asyncio.to_thread(eventually, sk.steps)
        workers[0].stop()
        task.cancel()
        await asyncio.wait([task])

    with serving(sk, meanwhile, {"": workflow}) as worker:
        workers.append(worker)
        await sk.client.start(sk.id, sk.id)
        eventually(lambda: worker._draining)
    assert (sk.state(), sk.steps().get("slow", "ready")) == ("pending", "ready")


def is_unloaded(sk, step_id):
    return sk.steps().get(step_id) == "waiting" and not sk.workflow().owner


@pytest.mark.parametrize("wrap", [lambda call: call, asyncio.create_task, asyncio.gather], ids=["", "task", "gather"])
async def test_a_one_day_wait_for_is_unloaded_and_gets_its_signal(sk, meanwhile, caplog, wrap):
    async def workflow():
        forgotten = asyncio.create_task(aio.receive("second", int))
        await asyncio.wait_for(wrap(aio.receive("first", int)), DAY)
        return await forgotten

    gc.collect()  # what earlier tests left behind would be logged too
    caplog.clear()
    with serving(sk, meanwhile, {"": workflow}, idle_time=0.01):
        await sk.client.start(sk.id, sk.id)
        for name in ("first", "second"):
            eventually(lambda name=name: is_unloaded(sk, name))
            await sk.client.signal(sk.id, name, 1)
        assert await sk.client.result(sk.id, int) == 1
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_the_sidecar_ends_an_unloaded_wait_and_the_replay_does_not_wait_again(sk, meanwhile):
    runs = []

    async def workflow():
        runs.append(1)
        try:
            return await asyncio.wait_for(aio.receive("reply", str), 1 if len(runs) == 1 else DAY)
        except TimeoutError:
            return "timed out " + await aio.receive("reply", str)

    with serving(sk, meanwhile, {"": workflow}, idle_time=0.01):
        await sk.client.start(sk.id, sk.id)
        eventually(lambda: is_unloaded(sk, "reply#2"))
        await sk.client.signal(sk.id, "reply", "late")
        assert await sk.client.result(sk.id, str) == "timed out late"


async def test_a_timeout_round_many_waits_counts_on_across_unloads(sk, meanwhile):
    async def workflow():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                while True:
                    await aio.sleep("poll", 0.2)

    with serving(sk, meanwhile, {"": workflow}, idle_time=0.01):
        await sk.client.start(sk.id, sk.id)
        await sk.client.result(sk.id, object)
    assert len(sk.steps()) < 8


@pytest.mark.parametrize("bound", [with_wait, with_a_sleep_beside_it])
async def test_a_worker_stays_for_a_timer_that_the_sidecar_does_not_know(sk, meanwhile, bound):
    async def workflow():
        with contextlib.suppress(TimeoutError):
            await bound(0.3, lambda: aio.receive("never", int))

    with serving(sk, meanwhile, {"": workflow}, idle_time=0.01):
        await sk.client.start(sk.id, sk.id)
        await sk.client.result(sk.id, object)
    assert sk.workflow().executions == 1
