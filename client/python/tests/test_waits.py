import asyncio
import contextlib
import threading
from dataclasses import dataclass

import pytest
from apis import Effect, Leave, serving
from processes import eventually

import stepkeep
from stepkeep import _pb as pb


@dataclass
class Reply:
    count: int


def decide(sk, decision=pb.DECISION_APPROVE, answer=None):
    request = pb.DecideApprovalRequest(
        approval_id=eventually(sk.approvals)[0].approval_id,
        decision=decision,
        decided_by="finance",
        answer=answer and pb.Value(json=answer),
    )
    sk.call(request)


async def test_a_timeout_and_then_a_signal_replay_in_order(sk):
    async def workflow():
        await sk.sleep("nap", 0.001)
        with pytest.raises(stepkeep.TimedOut):
            await sk.receive("go", Reply, timeout=0)
        await sk.client.signal(sk.id, "go", {"count": 2, "ignored": True}, dedup_id="once")
        return await sk.receive("go", Reply)

    assert await sk.twice(workflow) == [Reply(2)] * 2
    assert sk.workflow().queued_signals == 0


async def test_only_a_yes_passes_an_approval(sk, meanwhile):
    async def workflow():
        yes = await sk.request_approval("first", {"usd": 1})
        with pytest.raises(stepkeep.Denied) as no:
            await sk.request_approval("second", {"usd": 2})
        return yes.by, no.value.details["by"]

    meanwhile(lambda: (decide(sk), decide(sk, pb.DECISION_DENY)))
    assert await sk.twice(workflow) == [("finance", "finance")] * 2


async def test_an_approval_expires(sk):
    with pytest.raises(stepkeep.WorkflowError) as raised:
        await sk.execute(lambda: sk.request_approval("pay", 1, expires_in=0))
    assert isinstance(raised.value.cause, stepkeep.Expired)


@pytest.mark.usefixtures("catch_up_briefly")
async def test_a_gate_serves_only_the_action_that_was_approved(sk, meanwhile):
    pay = Effect(Leave())
    meanwhile(lambda: decide(sk))
    with pytest.raises(Leave):
        await sk.execute(lambda: sk.run("pay", pay, approval=stepkeep.Approval({"usd": 100})))
    with pytest.raises(stepkeep.Mismatch):
        await sk.execute(lambda: sk.run("pay", pay, approval=stepkeep.Approval({"usd": 900})))
    assert pay.count == 1


async def test_an_answer_and_an_edit_must_fit_their_type(sk, meanwhile):
    async def workflow():
        edited = await sk.run("draft", lambda: Reply(1), result_type=Reply, review=stepkeep.Review())
        return edited, await sk.ask("how many", "How many?", Reply)

    def person():
        for good in ('{"count": 5}', '{"count": 3.0}'):
            for bad in ('{"count": "x"}', '{"count": 1, "more": 2}'):
                with pytest.raises(stepkeep.Invalid):
                    decide(sk, answer=bad)
            decide(sk, answer=good)

    meanwhile(person)
    assert await sk.twice(workflow) == [(Reply(5), Reply(3))] * 2


async def test_a_map_keeps_order_and_records_the_earliest_failure(sk):
    ran = []

    async def item(n):
        ran.append(n)
        return await sk.run("square", lambda: 36 // n)

    async def workflow():
        with pytest.raises(stepkeep.StepError) as raised:
            await sk.map("bad", item, [0, 9], concurrency=1)
        return raised.value.step_id, await sk.map("good", item, [1, 2, 3], concurrency=2)

    assert await sk.twice(workflow) == [("bad", [36, 18, 12])] * 2
    assert (ran.count(0), ran.count(9)) == (1, 0)
    assert "good/2/square" in sk.steps()


async def test_a_race_has_one_winner_and_its_loser_takes_no_later_signal(sk):
    async def fast() -> Reply:
        await sk.sleep("nap", 0.02)
        return Reply(1)

    async def workflow():
        won = await sk.race("race", lambda: sk.receive("go", Reply), fast, result_type=Reply)
        await sk.client.signal(sk.id, "go", Reply(2), dedup_id="once")
        return won, await sk.receive("go", Reply)

    assert await sk.twice(workflow) == [((1, Reply(1)), Reply(2))] * 2


async def test_a_guarded_body_in_a_losing_branch_is_left_to_finish(sk):
    charging, stopped, later = threading.Event(), threading.Event(), Effect()

    async def until(event):
        return event.wait() if sk.blocking else await asyncio.to_thread(event.wait)

    async def charge():
        charging.set()
        await until(stopped)
        stepkeep.current_step().check()

    async def charger():
        await sk.run("charge", charge, at_most_once=True)
        await sk.run("later", later)

    async def sleeper():
        try:
            await sk.sleep("nap", 3600)
        finally:
            stopped.set()

    assert await sk.execute(lambda: sk.race("race", charger, sleeper, lambda: until(charging))) == [2, True]
    assert (later.count, sk.steps()["race/0/charge"]) == (0, "succeeded")


async def test_a_worker_unloads_a_waiting_workflow_and_wakes_it(sk, meanwhile):
    effect, unloaded = Effect(), []

    async def parent(reply: Reply) -> int:
        await sk.run("before", effect)
        child = await sk.start_child("child", sk.id + "child", Reply(reply.count + 1))
        try:
            return await sk.child_result(child, int) + await sk.receive("go", int)
        finally:
            unloaded.append(1)

    async def child(reply: Reply):
        return reply.count * 10

    with serving(sk, meanwhile, {"parent": parent, "child": child}, idle_time=0.01, concurrency=1):
        await sk.client.start(sk.id + "parent", sk.id, Reply(1))
        eventually(lambda: sk.state() == "waiting" and "go" in sk.steps() and not sk.workflow().owner)
        await sk.client.signal(sk.id, "go", 3)
        assert await sk.client.result(sk.id, int) == 23
    assert (effect.count, sk.workflow().crashes) == (1, 0)
    assert len(unloaded) > 1


async def test_a_drain_finishes_the_running_body_and_begins_no_step(sk, meanwhile):
    later, workers = Effect(), []

    async def body():
        workers[0].stop()
        await sk.run("nested", list)

    async def workflow():
        await sk.run("running", body, at_most_once=True)
        with contextlib.suppress(BaseException):
            await sk.run("later", later)

    with serving(sk, meanwhile, {"": workflow}) as worker:
        workers.append(worker)
        await sk.client.start(sk.id, sk.id)
        eventually(sk.steps)
    assert sk.steps() == {"running": "succeeded", "running/nested": "succeeded"}
    assert (later.count, sk.state(), sk.workflow().crashes) == (0, "pending", 0)


async def test_a_body_that_outlasts_the_drain_is_stopped(sk, meanwhile):
    started = threading.Event()

    async def body():
        started.set()
        return eventually(stepkeep.current_step().check) if sk.blocking else await asyncio.Event().wait()

    with serving(sk, meanwhile, {"": lambda: sk.run("slow", body)}, drain_time=0.01):
        await sk.client.start(sk.id, sk.id)
        started.wait()
    assert (sk.state(), sk.workflow().crashes) == ("pending", 0)


async def test_a_worker_parks_a_workflow_that_keeps_crashing_or_whose_input_does_not_fit(sk, meanwhile):
    def poison(reply: Reply):
        raise Leave

    with serving(sk, meanwhile, {"": poison}):
        await sk.client.start(sk.id, sk.id, Reply(1))
        await sk.client.start(sk.id, sk.id + "-unfit", "text")
        with pytest.raises(stepkeep.Mismatch):
            await sk.client.result(sk.id + "-unfit", object)
        with pytest.raises(stepkeep.Parked):
            await sk.client.result(sk.id, object)
    assert sk.workflow().park.reason == pb.PARK_REASON_CRASH_LOOP
