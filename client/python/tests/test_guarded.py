import asyncio
import contextlib
import contextvars
import functools
import threading

import pytest
from apis import Effect, Leave
from processes import eventually

import stepkeep
from stepkeep import Done, NotDone, Retry, Uncertain, WorkflowError, aio
from stepkeep import _pb as pb
from stepkeep._execution.execution import Execution

QUICK = Retry(max_attempts=3, initial_delay=0.001)


class ReadTimeout(Exception):
    """As HTTP libraries have it: no kind of TimeoutError."""


async def test_an_error_after_the_effect_is_neither_retried_nor_resumed(sk):
    charge = Effect(ConnectionError("reset"))
    for _ in range(2):
        with pytest.raises((WorkflowError, stepkeep.Parked)):
            await sk.execute(lambda: sk.run("charge", charge, at_most_once=True, retry=QUICK), resume_failed=True)
    assert charge.count == 1


async def test_not_done_lets_a_guarded_step_run_again(sk):
    charge = Effect(NotDone("declined"), "paid")
    assert await sk.execute(lambda: sk.run("charge", charge, at_most_once=True, retry=QUICK)) == "paid"


async def test_a_timeout_is_uncertain_until_an_operator_resolves_it(sk):
    charge = Effect(ReadTimeout())
    for _ in range(2):
        with pytest.raises(Uncertain, match="stepkeep resolve"):
            await sk.execute(lambda: sk.run("charge", charge, at_most_once=True))
    sk.call(pb.ResolveStepRequest(workflow_id=sk.id, step_id="charge", done=pb.Value(json='"ch_1"')))
    assert await sk.execute(lambda: sk.run("charge", charge, at_most_once=True)) == "ch_1"
    assert charge.count == 1


@pytest.mark.parametrize("trouble", [ConnectionError(), Leave()])
@pytest.mark.parametrize(("answer", "result", "count"), [(Done("found"), "found", 1), (NotDone(), "again", 2)])
async def test_reconcile_settles_an_attempt_in_doubt(sk, trouble, answer, result, count):
    charge, keys = Effect(trouble, "again"), []

    def look_up():
        keys.append(stepkeep.current_step().idempotency_key)
        return answer

    def workflow():
        return sk.run("charge", charge, reconcile=look_up, retry=QUICK)

    with contextlib.suppress(Leave):
        await sk.execute(workflow)
    assert await sk.execute(workflow) == result
    assert (charge.count, keys) == (count, [charge.steps[0].idempotency_key])


@pytest.mark.parametrize("answer", [None, "a bare result", OSError("down"), NotDone("raised, not returned")])
async def test_any_other_answer_from_reconcile_leaves_the_step_uncertain(sk, answer):
    charge = Effect(ConnectionError())
    with pytest.raises(Uncertain):
        await sk.execute(lambda: sk.run("charge", charge, reconcile=Effect(answer), retry=QUICK))
    assert (charge.count, sk.steps()) == (1, {"charge": "uncertain"})


async def test_a_halt_passes_except_exception_and_sticks_even_if_it_is_caught(sk):
    later, seen = Effect(), []

    async def swallow():
        with contextlib.suppress(BaseException):
            await sk.run("charge", Effect(TimeoutError()), at_most_once=True)
        return "no outcome of the parent's"

    async def workflow():
        for name, body in (("parent", swallow), ("later", later)):
            try:
                with contextlib.suppress(Exception):
                    await sk.run(name, body)
            except stepkeep.Halt as halt:
                seen.append(type(halt.reason))
        return "no outcome of the workflow's"

    with pytest.raises(Uncertain):
        await sk.execute(workflow)
    assert (seen, later.count, sk.state()) == ([Uncertain, Uncertain], 0, "parked")
    assert sk.steps().get("parent") != "succeeded"


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("swallowed", [False, True])
async def test_an_interruption_is_no_outcome_and_no_crash(sk, interruption, swallowed):
    effect = Effect(interruption(), "done")

    async def workflow():
        with contextlib.suppress(*[interruption] * swallowed):
            return await sk.run("step", effect)

    with pytest.raises(interruption):
        await sk.execute(workflow)
    assert (sk.state(), sk.workflow().crashes) == ("pending", 0)
    assert await sk.execute(workflow) == "done"
    assert effect.steps[0].idempotency_key == effect.steps[1].idempotency_key


def test_a_guarded_body_that_returns_a_coroutine_is_uncertain(client):
    charge = Effect()
    for _ in range(2):
        with pytest.raises(Uncertain):
            client.execute(
                "coroutine", lambda: stepkeep.run("pay", lambda: charge() or asyncio.sleep(0), at_most_once=True)
            )
    assert charge.count == 1


def test_an_interrupted_execution_keeps_its_lease_while_a_guarded_body_runs(client, monkeypatch):
    monkeypatch.setattr(stepkeep._runtime.cutoff, "GRACE", 0)
    started = threading.Event()
    releasing = threading.Event()
    guarded_steps_ended = Execution.guarded_steps_ended
    monkeypatch.setattr(Execution, "guarded_steps_ended", lambda self: releasing.set() or guarded_steps_ended(self))

    def charge():
        started.set()
        releasing.wait()
        monkeypatch.undo()
        return "paid"

    def workflow():
        step = functools.partial(stepkeep.run, "charge", charge, at_most_once=True)
        threading.Thread(target=contextvars.copy_context().run, args=[step]).start()
        started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.execute("outlast", workflow)
    assert client.execute("outlast", lambda: stepkeep.run("charge", str, at_most_once=True)) == "paid"


async def until_stopped(sk):
    if not sk.blocking:
        await asyncio.Event().wait()
    eventually(stepkeep.current_step().check)


async def test_a_timeout_reaches_the_body(sk):
    async def workflow():
        with pytest.raises(stepkeep.TimedOut):
            await sk.run("plain", until_stopped, sk, timeout=0.02)
        with pytest.raises(stepkeep.TimedOut) as raised:
            await sk.run("waiting", lambda: sk.sleep("nap", 3600), timeout=0.1)
        assert raised.value.step_id == "waiting"
        await sk.run("guarded", until_stopped, sk, timeout=0.5, at_most_once=True)

    with pytest.raises(Uncertain, match="timed out"):
        await sk.execute(workflow)


async def test_a_cancel_reaches_the_body(sk):
    async def body():
        sk.call(pb.CancelWorkflowRequest(workflow_id=sk.id))
        await until_stopped(sk)

    for _ in range(2):
        with pytest.raises(stepkeep.Canceled):
            await sk.execute(lambda: sk.run("step", body))


async def test_the_lease_is_renewed_while_a_body_blocks_its_thread_or_loop(sk, client, meanwhile, monkeypatch):
    started = threading.Event()
    renewed = threading.Event()
    refused = threading.Event()
    connection = sk.plain_client._connection
    call = connection.call

    async def watched(request, *more):
        is_blocked = started.is_set()
        reply = await call(request, *more)
        if is_blocked and isinstance(request, pb.RenewLeaseRequest):
            renewed.set()
        return reply

    monkeypatch.setattr(connection, "call", watched)

    def rival():
        renewed.wait()
        with pytest.raises(stepkeep.Busy):
            client.execute(sk.id, lambda: "stolen", wait=False)
        refused.set()
        return client.execute(sk.id, lambda: "stolen")

    def silent():
        started.set()
        refused.wait()
        return "mine"

    second = meanwhile(rival)
    assert await sk.execute(lambda: sk.run("silent", silent), lease_ttl=3) == "mine"
    assert second.result() == "mine"


@pytest.mark.parametrize("sk", ["asyncio"], indirect=True)
class TestCancellation:
    async def cancel_once(self, sk, ready, workflow):
        task = asyncio.create_task(sk.execute(workflow))
        await asyncio.to_thread(eventually, ready)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def test_cancelling_execute_leaves_a_guarded_step_for_reconcile(self, sk):
        started = []

        def workflow():
            return aio.run("charge", lambda: started.append(1) or until_stopped(sk), reconcile=lambda: Done("found"))

        await self.cancel_once(sk, lambda: started, workflow)
        assert (sk.state(), sk.steps()) == ("pending", {"charge": "uncertain"})
        assert await sk.execute(workflow) == "found"

    async def test_a_body_that_finishes_anyway_is_recorded_but_its_workflow_is_not(self, sk):
        started = []

        async def stubborn():
            started.append(1)
            with contextlib.suppress(asyncio.CancelledError):
                await until_stopped(sk)

        async def workflow():
            with contextlib.suppress(asyncio.CancelledError):
                await aio.run("step", stubborn)

        await self.cancel_once(sk, lambda: started, workflow)
        assert (sk.state(), sk.steps()) == ("pending", {"step": "succeeded"})

    async def test_cancelling_execute_keeps_a_sleep_waiting(self, sk):
        await self.cancel_once(sk, lambda: sk.state() == "waiting", lambda: aio.sleep("nap", 3600))
        assert sk.steps() == {"nap": "waiting"}

    async def test_cancelling_one_guarded_step_parks_the_workflow(self, sk):
        async def workflow():
            started = asyncio.Event()
            task = asyncio.create_task(aio.run("charge", lambda: started.set() or until_stopped(sk), at_most_once=True))
            await started.wait()
            task.cancel()
            await asyncio.wait([task])

        with pytest.raises(Uncertain):
            await sk.execute(workflow)
        assert sk.state() == "parked"

    async def test_a_body_whose_thread_outlives_its_timeout_is_not_run_again(self, sk):
        charges, released = [], threading.Event()

        def charge():
            return asyncio.to_thread(lambda: charges.append(1) or released.wait())

        try:
            with pytest.raises(Uncertain):
                await sk.execute(lambda: aio.run("charge", charge, timeout=0.2, reconcile=NotDone, retry=QUICK))
        finally:
            released.set()
        assert len(charges) <= 1

    async def test_a_wait_that_is_given_up_takes_no_later_signal(self, sk):
        async def workflow():
            task = asyncio.create_task(aio.receive("go", int))
            await asyncio.to_thread(eventually, lambda: sk.state() == "waiting")
            task.cancel()
            await asyncio.wait([task])
            await sk.client.signal(sk.id, "go", 7)
            return await aio.receive("go", int, timeout=30)

        assert await sk.execute(workflow) == 7

    async def test_a_failure_in_a_task_group_names_its_step(self, sk):
        async def workflow():
            async with asyncio.TaskGroup() as group:
                group.create_task(aio.run("slow", until_stopped, sk))
                group.create_task(aio.run("bad", Effect(OSError())))

        with pytest.raises(WorkflowError) as raised:
            await sk.execute(workflow)
        assert raised.value.cause.step_id == "bad"

    async def test_a_halt_in_a_task_group_is_what_execute_raises(self, sk):
        async def workflow():
            async with asyncio.TaskGroup() as group:
                group.create_task(aio.sleep("nap", 3600))
                group.create_task(aio.run("charge", Effect(TimeoutError()), at_most_once=True))

        with pytest.raises(Uncertain):
            await sk.execute(workflow)
