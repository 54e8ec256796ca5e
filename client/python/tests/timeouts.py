"""The ways in which asyncio code puts a time limit on some work, and a body that runs into that limit."""

import asyncio

import anyio

DAY = 86400


class SlowOnce:
    """A body that never ends the first time. `length` is for the timeout round it: a replay must not wait it out."""

    def __init__(self):
        self.is_replay = False
        self.replayed_bodies = 0

    async def __call__(self, *_):
        self.replayed_bodies += self.is_replay
        if not self.is_replay:
            await asyncio.Event().wait()

    @property
    def length(self):
        return DAY if self.is_replay else 0.1

    async def twice(self, sk, workflow):
        async def once():
            seen = await workflow()
            self.is_replay = True
            return seen

        seen = await sk.twice(once)
        assert self.replayed_bodies == 0
        return seen


async def with_wait_for(length, work):
    return await asyncio.wait_for(work(), length)


async def with_wait_for_of_a_task(length, work):
    return await asyncio.wait_for(asyncio.ensure_future(work()), length)


async def with_timeout(length, work):
    async with asyncio.timeout(length):
        return await work()


async def with_timeout_at(length, work):
    async with asyncio.timeout_at(asyncio.get_running_loop().time() + length):
        return await work()


async def with_anyio(length, work):
    with anyio.fail_after(length):
        return await work()


async def with_wait(length, work):
    task = asyncio.ensure_future(work())
    done, _ = await asyncio.wait([task], timeout=length)
    task.cancel()
    if not done:
        raise TimeoutError
    return task.result()


async def with_a_sleep_beside_it(length, work):
    tasks = [asyncio.ensure_future(work()), asyncio.create_task(asyncio.sleep(length))]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    pending.pop().cancel()
    if tasks[1] in done:
        raise TimeoutError
    return tasks[0].result()


async def with_a_watchdog(length, work):
    task = asyncio.ensure_future(work())
    await asyncio.sleep(length)
    task.cancel()
    raise TimeoutError


BOUNDS = [
    with_wait_for,
    with_wait_for_of_a_task,
    with_timeout,
    with_timeout_at,
    with_anyio,
    with_wait,
    with_a_sleep_beside_it,
]
