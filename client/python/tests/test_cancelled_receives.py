"""A receive that is cancelled, or that outlives its timeout, loses no signal."""

import asyncio
import contextlib

import pytest
from processes import eventually
from timeouts import (
    with_timeout,
)

import stepkeep
from stepkeep import aio

pytestmark = pytest.mark.parametrize("sk", ["asyncio"], indirect=True)


async def test_a_wait_that_outlives_its_timeout_block_is_not_cut_off(sk):
    async def workflow():
        async with asyncio.timeout(2) as timeout:
            reply = asyncio.create_task(aio.receive("reply", int))
            await asyncio.to_thread(eventually, lambda: sk.state() == "waiting")
        await asyncio.sleep(timeout.when() - asyncio.get_running_loop().time() + 0.1)
        await sk.client.signal(sk.id, "reply", 7)
        return await reply

    assert await sk.execute(workflow) == 7
    assert sk.steps() == {"reply": "succeeded"}


async def test_the_loser_of_a_wait_stays_cancelled_and_leaves_its_signal(sk):
    async def workflow():
        for name in ("a", "b"):
            await sk.client.signal(sk.id, name, name, dedup_id="once")
        tasks = [asyncio.create_task(aio.receive(name, str)) for name in ("a", "b")]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        [winner], [loser] = done, pending
        loser.cancel()
        other = await aio.receive("b" if winner.result() == "a" else "a", str, timeout=0)
        await asyncio.wait([loser])
        return winner.result(), other, loser.cancelled()

    first, again = await sk.twice(workflow)
    assert first == again
    assert (sorted(first[:2]), first[2]) == (["a", "b"], True)


def both():
    return asyncio.gather(aio.receive("a", int), aio.receive("b", int))


@pytest.mark.parametrize(
    "give_up",
    [
        lambda: asyncio.wait_for(both(), 0.2),
        lambda: with_timeout(0.2, both),
        lambda: aio.race("first", both, lambda: aio.sleep("nap", 0.2)),
        lambda: asyncio.gather(aio.receive("a", int), aio.receive("b", int, timeout=0.2)),
    ],
    ids=["wait_for", "timeout", "race", "error"],
)
async def test_a_signal_that_only_a_gather_has_received_stays_queued(sk, give_up):
    async def workflow():
        await sk.client.signal(sk.id, "a", 1, dedup_id="once")
        with contextlib.suppress(TimeoutError, stepkeep.TimedOut):
            await give_up()
        return await aio.receive("a", int, timeout=0)

    assert await sk.twice(workflow) == [1, 1]


async def test_a_gather_of_receives_returns_their_signals(sk):
    async def workflow():
        for name, value in [("a", 1), ("a", 2), ("b", 3)]:
            await sk.client.signal(sk.id, name, value, dedup_id=str(value))
        return await asyncio.gather(*(aio.receive(name, int) for name in "aab"), aio.run("step", lambda: 4))

    assert await sk.twice(workflow) == [[1, 2, 3, 4]] * 2
