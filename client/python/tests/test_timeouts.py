"""A step that the workflow's own code cut off stays cut off."""

import asyncio
import contextlib
import signal
import sys
import threading
import time

import pytest
from apis import Effect, Leave
from processes import eventually
from timeouts import (
    BOUNDS,
    DAY,
    SlowOnce,
    with_a_sleep_beside_it,
    with_a_watchdog,
    with_timeout,
    with_wait,
    with_wait_for,
)

import stepkeep
from stepkeep import WorkflowError, aio
from stepkeep import _pb as pb
from stepkeep._steps import handover as _handover

pytestmark = pytest.mark.parametrize("sk", ["asyncio"], indirect=True)


async def in_a_task_group(slow):
    async with asyncio.TaskGroup() as group:
        group.create_task(aio.run("quick", list))
        group.create_task(aio.run("slow", slow))


async def for_a_child(_):
    return await aio.child_result(await aio.start_child("child", "nobody runs it"), object)


async def checkpoints_for_ever(_):
    while True:
        await aio.checkpoint("again")
        await aio.sleep("nap", 0.01)


WORK = {
    "step": lambda slow: aio.run("slow", slow),
    "gather": lambda slow: asyncio.gather(aio.run("quick", list), aio.run("slow", slow, 1), aio.run("slow", slow, 2)),
    "task group": in_a_task_group,
    "map": lambda slow: aio.map("all", lambda _: aio.run("slow", slow), [1, 2]),
    "race": lambda slow: aio.race("first", lambda: aio.run("slow", slow), lambda: aio.receive("never", int)),
    "loop": lambda slow: aio.loop("turns", 0, lambda turn: aio.run("slow", slow) if turn else 1),
    "nested": lambda slow: aio.run("outer", lambda: aio.run("slow", slow)),
    "receive": lambda _: aio.receive("never", int),
    "retry": lambda _: aio.run("flaky", Effect(OSError()), retry=stepkeep.Retry(initial_delay=2 * DAY)),
    "gate": lambda slow: aio.run("pay", slow, at_most_once=True, approval=stepkeep.Approval("pay")),
    "child": for_a_child,
    "checkpoints": checkpoints_for_ever,
    "sleep": lambda _: aio.sleep("nap", 2 * DAY),
}


async def falls_back(sk, bound, work):
    slow, fallback = SlowOnce(), Effect("fallback")

    async def workflow():
        try:
            return await bound(slow.length, lambda: work(slow))
        except TimeoutError as error:
            assert type(error) is TimeoutError
            return await aio.run("fallback", fallback, at_most_once=True)

    assert await slow.twice(sk, workflow) == ["fallback"] * 2
    assert (fallback.count, sk.workflow().waiting_steps) == (1, 0)


@pytest.mark.parametrize("bound", [*BOUNDS, with_a_watchdog])
@pytest.mark.parametrize("work", ["step", "receive"])
async def test_each_kind_of_timeout_replays_at_once(sk, bound, work):
    await falls_back(sk, bound, WORK[work])


@pytest.mark.parametrize("bound", [with_wait_for, with_timeout])
@pytest.mark.parametrize("work", WORK)
async def test_a_timeout_replays_round_each_kind_of_work(sk, bound, work):
    await falls_back(sk, bound, WORK[work])


@pytest.mark.parametrize("bound", [with_wait, with_a_sleep_beside_it, with_a_watchdog])
async def test_a_timer_replays_although_the_execution_ended_before_its_cut_off_was_recorded(sk, bound):
    lengths, paid = iter([0.5, DAY]), asyncio.Event()

    async def slow_to_stop():
        try:
            await asyncio.Event().wait()
        finally:
            await paid.wait()

    async def workflow():
        with pytest.raises(TimeoutError):
            await bound(next(lengths), lambda: aio.run("slow", slow_to_stop))
        paid_with = await aio.run("fallback", lambda: "voucher", at_most_once=True)
        paid.set()
        return paid_with

    assert await sk.twice(workflow) == ["voucher"] * 2


async def test_a_timeout_inside_a_body_is_recorded_too(sk):
    slow = SlowOnce()

    async def body():
        with pytest.raises(TimeoutError):
            await with_timeout(slow.length, lambda: aio.run("slow", slow))
        if not slow.is_replay:
            raise Leave

    with pytest.raises(Leave):
        await sk.execute(lambda: aio.run("outer", body))
    slow.is_replay = True
    await sk.execute(lambda: aio.run("outer", body))
    assert slow.replayed_bodies == 0


@pytest.mark.parametrize("fires", ["inner", "outer"])
@pytest.mark.parametrize("work", ["step", "receive"])
async def test_of_nested_timeouts_the_same_one_fires(sk, fires, work):
    slow = SlowOnce()

    def length(which):
        if slow.is_replay:
            return DAY if which == fires else 3600
        return 0.1 if which == fires else 3600

    async def inner():
        with contextlib.suppress(TimeoutError):
            await with_timeout(length("inner"), lambda: WORK[work](slow))
        return "inner"

    async def workflow():
        fired = "outer"
        with contextlib.suppress(TimeoutError):
            fired = await with_timeout(length("outer"), inner)
        return await aio.run("after", str, fired, input=fired)

    assert await slow.twice(sk, workflow) == [fires] * 2


async def test_two_timeouts_that_both_fire_round_one_step_both_fire_again(sk):
    lengths = iter([0.1, 0.2, DAY, DAY])

    async def slow_to_stop():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            raise

    async def workflow():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(next(lengths)) as outer, asyncio.timeout(next(lengths)) as inner:
                await aio.run("slow", slow_to_stop)
        await aio.run("after", list)
        return outer.expired(), inner.expired()

    first, again = await sk.twice(workflow)
    assert first == again


@pytest.mark.parametrize("bound", BOUNDS)
async def test_a_recorded_success_beats_a_live_timer(sk, bound):
    lengths = iter([DAY, 0.05])

    async def work():
        time.sleep(0.05)
        return [await asyncio.gather(*(aio.run("step", str, (turn, n)) for n in range(3))) for turn in range(3)]

    first, again = await sk.twice(lambda: bound(next(lengths), work))
    assert first == again


async def test_a_recorded_success_beats_a_deadline_that_has_passed(sk):
    lengths = iter([DAY, -1])

    async def work():
        return [await aio.run("step", str, turn) for turn in range(3)]

    assert await sk.twice(lambda: with_timeout(next(lengths), work)) == [["0", "1", "2"]] * 2


async def test_a_result_that_meets_the_cancellation_wins_and_the_next_step_is_cut_off(sk):
    later = Effect()

    async def finishes():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return "done anyway"

    lengths = iter([1, DAY])

    async def workflow():
        seen = []
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(next(lengths)):
                seen.append(await aio.run("stubborn", finishes))
                await aio.run("later", later, at_most_once=True)
        return seen, await aio.run("outside", lambda: "runs")

    assert await sk.twice(workflow) == [(["done anyway"], "runs")] * 2
    assert later.count == 0


@pytest.mark.parametrize("bound", [with_wait_for, with_timeout])
@pytest.mark.parametrize("work", ["step", "receive"])
async def test_a_shielded_step_goes_on_and_its_timeout_still_replays(sk, bound, work):
    released, lengths = asyncio.Event(), iter([0.1, DAY])

    async def release():
        released.set()
        await sk.client.signal(sk.id, "late", True)

    async def workflow():
        tasks = []

        def start():
            step = aio.run("late", released.wait) if work == "step" else aio.receive("late", bool)
            tasks.append(asyncio.create_task(step))
            return asyncio.shield(tasks[0])

        with pytest.raises(TimeoutError):
            await bound(next(lengths), start)
        await aio.run("remind", release, at_most_once=True)
        return await tasks[0]

    assert await sk.twice(workflow) == [True, True]


async def test_a_timeout_round_a_thread_replays_although_the_thread_goes_on(sk):
    lengths, released, fallback = iter([0.2, DAY]), threading.Event(), Effect()

    def in_thread():
        return stepkeep.run("slow", released.wait, at_most_once=True)

    async def workflow():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(in_thread), next(lengths))
        await aio.run("fallback", fallback, at_most_once=True)
        released.set()
        await asyncio.to_thread(eventually, lambda: sk.steps().get("slow") == "succeeded")

    await sk.twice(workflow)
    assert fallback.count == 1


def test_ctrl_c_in_a_loop_of_the_workflows_own_is_no_outcome(sk, client):
    async def body():
        signal.raise_signal(signal.SIGINT)
        await asyncio.Event().wait()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job has it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            client.execute(sk.id, lambda: asyncio.run(aio.run("step", body)))
    finally:
        signal.signal(signal.SIGINT, before)
    assert client.execute(sk.id, lambda: asyncio.run(aio.run("step", lambda: "ran"))) == "ran"


def test_a_timeout_that_a_replay_cannot_fire_is_refused_unless_it_was_short(sk, client, monkeypatch):
    async def workflow():
        with pytest.raises(TimeoutError):
            await with_timeout(0.2, lambda: aio.run("step", SlowOnce()))
        await aio.run("leave", Effect(Leave()))

    for _ in range(2):
        with pytest.raises(Leave):
            client.execute(sk.id, lambda: asyncio.run(workflow()))
    monkeypatch.setattr(_handover, "_LONGEST_CANCEL_WAIT", 0)
    with pytest.raises(stepkeep.Invalid, match="timeout="):
        client.execute(sk.id + "-long", lambda: asyncio.run(workflow()))


async def test_a_timeout_that_escapes_fails_the_workflow_until_it_is_resumed(sk):
    slow = SlowOnce()

    def workflow():
        return with_wait_for(slow.length, lambda: WORK["gather"](slow))

    with pytest.raises(WorkflowError) as raised:
        await sk.execute(workflow)
    assert isinstance(raised.value.cause, stepkeep.TimedOut)
    assert (raised.value.code, raised.value.message) == ("timeout", str(raised.value.cause))
    slow.is_replay = True
    assert await sk.execute(workflow, resume_failed=True) == [[], None, None]


async def test_resume_rearms_the_steps_that_a_failure_cut_off_in_a_task_group(sk):
    slow, flaky = SlowOnce(), Effect(OSError(), "up")

    async def workflow():
        async with asyncio.TaskGroup() as group:
            group.create_task(aio.run("slow", slow))
            group.create_task(aio.run("flaky", flaky))

    with pytest.raises(WorkflowError):
        await sk.execute(workflow)
    assert sk.steps() == {"slow": "failed", "flaky": "failed"}
    slow.is_replay = True
    await sk.execute(workflow, resume_failed=True)
    assert sk.steps() == {"slow": "succeeded", "flaky": "succeeded"}


async def test_a_guarded_body_that_a_timeout_cut_off_is_uncertain(sk):
    with pytest.raises(stepkeep.Uncertain):
        await sk.execute(lambda: with_timeout(1, lambda: aio.run("charge", SlowOnce(), at_most_once=True)))
    sk.call(pb.ResolveStepRequest(workflow_id=sk.id, step_id="charge", done=pb.Value(json='"ch_1"')))
    assert await sk.execute(lambda: with_timeout(1, lambda: aio.run("charge", str, at_most_once=True))) == "ch_1"


async def test_a_timeout_round_execute_is_no_outcome(sk):
    with pytest.raises(TimeoutError):
        await with_timeout(0.1, lambda: sk.execute(lambda: with_timeout(DAY, lambda: aio.run("step", SlowOnce()))))
    assert await sk.execute(lambda: with_timeout(DAY, lambda: aio.run("step", lambda: "ran"))) == "ran"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_a_timeout_replays_round_eager_tasks(sk):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    await falls_back(sk, with_wait_for, WORK["gather"])


async def test_timers_outside_a_workflow_are_the_loops_own(sk):
    await sk.execute(list)
    handle = asyncio.get_running_loop().call_later(DAY, print)
    handle.cancel()
    assert type(handle).__name__ == "TimerHandle"
