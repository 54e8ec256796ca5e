"""Code that observes which step ended first sees the same on a replay."""

import asyncio
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from apis import Effect, Leave
from processes import eventually

import stepkeep
from stepkeep import Failure, StepError, aio
from stepkeep._execution import order as _order
from stepkeep._steps import handover

only_asyncio = pytest.mark.parametrize("sk", ["asyncio"], indirect=True)


async def after(sk, step_id, answer):
    """A body that ends once another step is on record."""
    await asyncio.to_thread(eventually, lambda: sk.steps().get(step_id) in ("succeeded", "failed"))
    return Effect(answer)()


@only_asyncio
async def test_gather_raises_the_error_that_came_first(sk):
    async def workflow():
        hotel = asyncio.create_task(aio.run("hotel", after, sk, "flight", Failure(code="hotel")))
        with pytest.raises(StepError) as raised:
            await asyncio.gather(hotel, aio.run("flight", Effect(Failure(code="flight"))))
        await asyncio.gather(hotel, return_exceptions=True)
        return raised.value.code

    assert await sk.twice(workflow) == ["flight", "flight"]


@only_asyncio
@pytest.mark.parametrize("delay", [0, 0.05])
async def test_as_completed_keeps_its_order_even_across_awaits_that_are_no_steps(sk, delay):
    async def fast():
        await asyncio.sleep(delay)
        for _ in range(20):
            await asyncio.sleep(0)
        return await aio.run("quote-b", lambda: "b")

    async def workflow():
        slow = asyncio.create_task(aio.run("quote-a", after, sk, "quote-b", "a"))
        return [await quote for quote in asyncio.as_completed([slow, fast()])]

    assert await sk.twice(workflow) == [["b", "a"]] * 2


@only_asyncio
async def test_the_first_run_sees_outcomes_in_the_order_of_the_log(sk):
    async def workflow():
        seen = []

        async def branch(number):
            for turn in range(3):
                seen.append(await aio.run(f"step-{number}-{turn}", str, (number, turn)))

        await asyncio.gather(*map(branch, range(30)))
        return seen

    first, again = await sk.twice(workflow)
    assert first == again


@only_asyncio
async def test_an_outcome_does_not_wait_for_ever_for_a_step_that_the_code_has_dropped(sk, monkeypatch):
    async def before():
        await asyncio.gather(aio.run("kept", after, sk, "dropped", "kept"), aio.run("dropped", list))
        raise Leave

    with pytest.raises(Leave):
        await sk.execute(before)
    monkeypatch.setattr(_order, "_UNASKED_TIMEOUT", 0.01)
    assert await sk.execute(lambda: aio.run("kept", pytest.fail)) == "kept"


@only_asyncio
async def test_a_blocking_step_on_the_event_loop_does_not_wait_for_tasks(sk, monkeypatch):
    monkeypatch.setattr(handover, "_THREAD_TIMEOUT", 86400)  # so that a wait for the task would never end

    async def workflow():
        early = asyncio.create_task(aio.run("early", list))
        await asyncio.sleep(0)
        stepkeep.run("blocking", list)
        return await early

    assert await sk.twice(workflow) == [[], []]


@pytest.mark.parametrize("sk", ["blocking"], indirect=True)
async def test_a_thread_waits_for_the_outcome_that_came_before_its_own(sk, monkeypatch):
    monkeypatch.setattr(_order, "_THREAD_PAUSE", 0.5)  # so that a loaded machine cannot undo the order
    seen_one = threading.Event()

    def slow():
        seen_one.wait()
        return "slow"

    def fast():
        eventually(lambda: "slow" in sk.steps())
        time.sleep(0.05)  # on the replay, this lets the other thread ask first
        return stepkeep.run("fast", lambda: "fast")

    async def workflow():
        with ThreadPoolExecutor() as pool:
            jobs = [lambda: stepkeep.run("slow", slow), fast]
            futures = [pool.submit(contextvars.copy_context().run, job) for job in jobs]
            results = []
            for future in as_completed(futures):
                results.append(future.result())
                seen_one.set()
            return results

    assert await sk.twice(workflow) == [["fast", "slow"]] * 2
