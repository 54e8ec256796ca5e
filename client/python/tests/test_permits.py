"""A quick plain step takes one round trip, and no promise is weaker for it."""

import asyncio
import contextlib
import contextvars
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from apis import Effect, Leave
from processes import eventually

import stepkeep
from stepkeep import _pb as pb
from stepkeep import aio
from stepkeep._execution import permits
from stepkeep._transport.connection import Connection

STEP_CALLS = (
    pb.OpenWorkflowRequest,
    pb.BeginStepRequest,
    pb.FinishStepRequest,
    pb.SaveCheckpointRequest,
    pb.RecordSpendRequest,
    pb.CloseWorkflowRequest,
)


@pytest.fixture
def calls(monkeypatch):
    """Lists the step calls that are made. It also makes permits last, so that a busy machine changes no count."""
    made = []
    call = Connection.call

    async def listed(self, request, *more):
        if isinstance(request, STEP_CALLS):
            verb = type(request).__name__.removesuffix("Request").removesuffix("Workflow").removesuffix("Step")
            if verb == "Begin" and request.permit_sequence:
                verb = "Announce"
            made.append(f"{verb} {getattr(request, 'step_id', '')}".strip())
        reply = await call(self, request, *more)
        if isinstance(reply, pb.OpenWorkflowResponse | pb.FinishStepResponse) and reply.HasField("permit"):
            reply.permit.ttl_millis = 600_000
        return reply

    monkeypatch.setattr(Connection, "call", listed)
    return made


@pytest.fixture(autouse=True)
def no_body_is_slow(request, monkeypatch):
    if "slow" not in request.node.name:
        monkeypatch.setattr(permits.EarlyStart, "is_slow", lambda _: False)


def recorded(sk, step_id):
    return sk.call(pb.GetStepRequest(workflow_id=sk.id, step_id=step_id)).step


async def test_a_short_workflow_makes_one_call_for_each_step(sk, calls):
    async def workflow():
        return [await sk.run("step", Effect(n)) for n in range(3)]

    assert await sk.execute(workflow) == [0, 1, 2]
    assert calls == ["Open", "Finish step", "Finish step#2", "Finish step#3", "Close"]


async def test_the_key_is_the_one_that_the_sidecar_gives(sk, calls):
    effect = Effect()

    async def workflow():
        await sk.run("naïve/name", effect)
        await sk.run("naïve/name", effect)
        with stepkeep.scope("scope"):
            await sk.run("step", effect)

    await sk.execute(workflow)
    assert not [call for call in calls if call.startswith("Begin")]
    assert [step.idempotency_key for step in effect.steps] == [
        recorded(sk, step.id).idempotency_key for step in effect.steps
    ]


async def test_a_retry_asks_the_sidecar_and_keeps_the_key(sk, calls):
    effect = Effect(ValueError("not yet"), "done")

    async def workflow():
        return await sk.run("step", effect, retry=stepkeep.Retry(max_attempts=2, initial_delay=0.001))

    assert await sk.execute(workflow) == "done"
    assert calls[:3] == ["Open", "Finish step", "Begin step"]
    assert [step.attempt for step in effect.steps] == [1, 2]
    assert effect.steps[0].idempotency_key == effect.steps[1].idempotency_key


async def test_a_guarded_step_asks_first(sk, calls):
    await sk.execute(lambda: sk.run("pay", Effect(), at_most_once=True))
    assert calls == ["Open", "Begin pay", "Finish pay", "Close"]


async def test_a_step_with_an_input_asks_first(sk, calls):
    await sk.execute(lambda: sk.run("send", Effect(), input="first"))
    assert calls == ["Open", "Begin send", "Finish send", "Close"]


async def test_a_step_that_is_told_apart_by_its_arguments_asks_first(aio_client, calls):
    async def workflow():
        await asyncio.create_task(aio.run("send", str, "first"))

    await aio_client.execute("matched-permit", workflow)
    assert calls == ["Open", "Begin send", "Finish send", "Close"]


async def test_a_slow_body_that_blocks_shows_as_running(sk, calls):
    def body():
        return eventually(sk.steps)

    assert await sk.execute(lambda: sk.run("step", body)) == {"step": "running"}
    assert calls == ["Open", "Announce step", "Finish step", "Close"]


async def test_the_watchdog_sleeps_once_a_slow_body_is_announced(sk, calls):
    watchdog = sk.plain_client._connection.watchdog

    def body():
        eventually(sk.steps)
        return eventually(lambda: watchdog._is_asleep)

    assert await sk.execute(lambda: sk.run("step", body))


async def test_a_body_is_announced_before_its_nested_step_and_its_spending(sk, calls):
    async def workflow():
        await sk.run("outer", lambda: sk.run("inner", Effect()))
        await sk.run("costly", lambda: sk.spend("usd", 1))

    await sk.execute(workflow)
    nested = ["Announce outer", "Begin outer/inner", "Finish outer/inner", "Finish outer"]
    assert calls == ["Open", *nested, "Announce costly", "RecordSpend costly", "Finish costly", "Close"]


def test_a_step_is_announced_before_one_in_another_thread_begins(client, calls):
    def workflow():
        started = threading.Event()
        ended = threading.Event()

        def second():
            started.wait()
            stepkeep.run("second", Effect())
            ended.set()

        def first():
            started.set()
            ended.wait()

        thread = threading.Thread(target=contextvars.copy_context().run, args=[second])
        thread.start()
        stepkeep.run("first", first)
        thread.join()

    client.execute("announced-in-parallel", workflow)
    assert calls == ["Open", "Announce first", "Begin second", "Finish second", "Finish first", "Close"]


async def test_parallel_tasks_each_run_once(aio_client, calls):
    effect = Effect()

    async def workflow():
        await asyncio.gather(*(aio.run(f"step-{n}", effect) for n in range(8)))
        await aio.run("after", effect)

    await aio_client.execute("parallel-permits", workflow)
    assert sorted(step.id for step in effect.steps) == ["after", *(f"step-{n}" for n in range(8))]
    assert {step.attempt for step in effect.steps} == {1}


async def test_a_resumed_workflow_uses_permits_only_past_its_record(sk, calls):
    effect = Effect()

    async def workflow(names):
        for name in names:
            await sk.run(name, effect)
        raise Leave

    for names in (["a", "b"], ["a", "new", "newer", "b", "c"]):
        calls.clear()
        with pytest.raises(Leave):
            await sk.execute(lambda names=names: workflow(names))
    assert [step.id for step in effect.steps] == ["a", "b", "new", "newer", "c"]
    assert calls == ["Open", "Begin new", "Finish new", "Begin newer", "Finish newer", "Finish c", "Close"]


async def in_scopes(sk, scopes, effect):
    with contextlib.ExitStack() as stack:
        for name in scopes:
            stack.enter_context(stepkeep.scope(name))
        return await sk.run("inner", effect)


async def test_a_scope_that_shares_a_steps_name_does_not_rerun_its_nested_step(sk, calls):
    effect = Effect("first", "second")

    async def workflow():
        await sk.run("a", lambda: sk.run("inner", effect))
        return await in_scopes(sk, ["a"], effect)

    with pytest.raises(stepkeep.Mismatch, match="recorded inside"):
        await sk.execute(workflow)
    assert effect.count == 1


async def test_a_turn_does_not_rerun_a_step_of_a_scope_with_the_same_id(sk, calls):
    effect = Effect("first", "second")

    async def turn(_):
        await sk.run("gives a permit", Effect())
        return stepkeep.Done(await sk.run("inner", effect))

    async def workflow():
        await in_scopes(sk, ["loop", "1"], effect)
        return await sk.loop("loop", None, turn)

    assert await sk.execute(workflow) == "first"
    assert effect.count == 1


async def test_a_turn_uses_permits(sk, calls):
    async def turn(_):
        await sk.run("first", Effect())
        return stepkeep.Done(await sk.run("second", Effect()))

    await sk.execute(lambda: sk.loop("loop", None, turn))
    assert [call for call in calls if call.startswith("Begin")] == ["Begin loop/1/first"]


async def test_a_resumed_workflow_does_not_rerun_a_step_that_its_table_leaves_out(sk, calls):
    effect = Effect("first", "second")

    async def before():
        await sk.run("a", lambda: sk.run("inner", effect))
        raise Leave

    async def after():
        await sk.run("a", effect)
        await sk.run("gives a permit", Effect())
        return await in_scopes(sk, ["a"], effect)

    with pytest.raises(Leave):
        await sk.execute(before)
    with pytest.raises(stepkeep.Mismatch, match="recorded inside"):
        await sk.execute(after)
    assert effect.count == 1


@pytest.mark.parametrize(("command", "halt"), [("pause", stepkeep.Parked), ("cancel", stepkeep.Canceled)])
async def test_no_step_starts_after_a_command_to_stop_is_answered(sk, command, halt):
    requests = {"pause": pb.PauseWorkflowRequest, "cancel": pb.CancelWorkflowRequest}
    effect = Effect()

    async def workflow():
        await sk.run("before", effect)
        sk.call(requests[command](workflow_id=sk.id))
        await sk.run("after", effect)

    with pytest.raises(halt):
        await sk.execute(workflow)
    assert [step.id for step in effect.steps] == ["before"]


@pytest.mark.parametrize("seconds", [0, 0.001])
async def test_no_body_starts_under_a_timeout_that_has_run_out(aio_client, calls, seconds):
    effect = Effect()

    async def workflow():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                time.sleep(2 * seconds)
                await aio.run("step", effect)

    await aio_client.execute(f"late-permit-{seconds}", workflow)
    assert effect.count == 0


def test_a_forked_process_cannot_use_its_parents_permit(sidecar):
    agent = run_agent(sidecar, "forked-permit", "fork")
    assert (agent.returncode, agent.stdout) == (0, "Invalid\n")


def run_agent(sidecar, workflow_id, action):
    command = [sys.executable, Path(__file__).with_name("sudden_agent.py"), sidecar.address, workflow_id, action]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


def test_a_key_that_a_body_has_seen_never_goes_to_another_input(sidecar, client):
    assert run_agent(sidecar, "seen-key", "die-with-input").returncode == -signal.SIGKILL
    effect = Effect()
    with pytest.raises(stepkeep.Mismatch):
        client.execute("seen-key", lambda: stepkeep.run("fatal", effect, input="second"))
    assert effect.count == 0


@pytest.mark.parametrize("action", ["die", "die-in-asyncio"])
def test_a_death_in_the_first_instant_of_a_body_counts_and_three_park(sidecar, action):
    agents = [run_agent(sidecar, action, action) for _ in range(4)]
    assert [agent.returncode for agent in agents] == [-signal.SIGKILL] * 3 + [0]
    attempts = [agent.stdout.split() for agent in agents[:3]]
    assert [attempt for attempt, _ in attempts] == ["1", "2", "3"]
    assert len({key for _, key in attempts}) == 1
    assert agents[3].stdout == "Parked\n"
