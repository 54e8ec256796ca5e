import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from apis import Effect, Leave

import stepkeep
from stepkeep import Failure, Invalid, Retry, StepError, WorkflowError
from stepkeep import _pb as pb
from stepkeep._execution import replay as _replay

QUICK = Retry(max_attempts=3, initial_delay=0.001)


async def test_a_recorded_step_and_an_ended_workflow_do_not_run_again(sk):
    effect = Effect("first", "second")
    assert await sk.twice(lambda: sk.run("step", effect)) == ["first", "first"]
    assert await sk.execute(lambda: sk.run("step", effect)) == "first"
    assert await sk.execute(lambda: pytest.fail("it has ended")) == "first"
    assert effect.count == 1


async def test_names_are_numbered_scoped_and_escaped(sk):
    def own_id():
        return stepkeep.current_step().id

    async def workflow():
        ids = [await sk.run(name, own_id) for name in ("llm", "llm", "llm#2", "llm")]
        with stepkeep.scope("a/b"):
            ids.append(await sk.run("outer", lambda: sk.run("100%", own_id)))
        return ids

    assert await sk.twice(workflow) == [["llm", "llm#2", "llm%232", "llm#3", "a%2Fb/outer/100%25"]] * 2


async def test_misuse_is_refused_before_any_body_runs(sk):
    effect = Effect()
    with pytest.raises(Invalid, match="outside any workflow"):
        await sk.run("step", effect)

    async def workflow():
        for name, options, complaint in [
            ("", {}, "is empty"),
            ("a\n", {}, "control character"),
            ("x" * 2049, {}, "over the limit of 2048"),
            ("step", {"input": {1, 2}}, "sorted list"),
            ("step", {"input": float("nan")}, "cannot be encoded"),
            ("step", {"retry": 3}, "stepkeep.Retry"),
            ("step", {"result_type": threading.Thread}, "cannot be recorded"),
        ]:
            with pytest.raises(Invalid, match=complaint):
                await sk.run(name, effect, **options)
        with pytest.raises(TypeError, match="at_most_one"):
            await sk.run("step", effect, at_most_one=True)

    await sk.execute(workflow)
    assert effect.count == 0


@pytest.mark.usefixtures("catch_up_briefly")
async def test_an_input_replays_in_any_order_and_another_is_a_mismatch(sk):
    effect, inputs = Effect(1), iter([{"a": 1, "b": 2.0}, {"b": 2, "a": 1}, {"a": 9}])
    assert await sk.twice(lambda: sk.run("step", effect, input=next(inputs))) == [1, 1]
    with pytest.raises(stepkeep.Mismatch) as raised:
        await sk.execute(lambda: sk.run("step", effect, input=next(inputs)))
    assert isinstance(raised.value, stepkeep.Parked)
    assert (effect.count, sk.state()) == (1, "parked")


async def test_an_id_is_bound_to_its_input(sk):
    assert await sk.execute(lambda n: n + 1, 1) == 2
    with pytest.raises(stepkeep.Conflict):
        await sk.execute(lambda n: n, 2)
    with pytest.raises(Invalid, match="must take its input"):
        await sk.execute(lambda: 0, 1)


async def test_an_error_is_the_same_on_the_first_run_and_on_a_replay(sk):
    async def workflow():
        seen = []
        for error in (Failure("no\0\ud800", code="declined", details={"n": 2**70}), KeyError(), TimeoutError("slow")):
            try:
                await sk.run("step", Effect(error))
            except StepError as failed:
                seen.append(
                    (isinstance(failed, stepkeep.TimedOut), failed.step_id, failed.code, failed.message, failed.details)
                )
        return seen

    expected = [
        (False, "step", "declined", "no\0\ufffd", {"n": 2**70}),
        (False, "step#2", "", "KeyError", None),
        (True, "step#3", "timeout", "slow", None),
    ]
    assert await sk.twice(workflow) == [expected, expected]


async def test_an_error_that_the_caller_is_handling_does_not_make_a_step_time_out(sk):
    async def workflow():
        try:
            raise TimeoutError
        except TimeoutError:
            with pytest.raises(StepError) as raised:
                await sk.run("refund", Effect(ValueError("no")), at_most_once=True)
        return raised.value.code

    assert await sk.execute(workflow) == ""


async def test_a_failed_workflow_stays_failed_until_it_is_resumed(sk):
    paid, flaky = Effect(), Effect(Failure("down", code="busy"), "up")

    async def workflow():
        await sk.run("paid", paid)
        return await sk.run("flaky", flaky)

    for _ in range(2):
        with pytest.raises(WorkflowError) as raised:
            await sk.execute(workflow)
        assert (raised.value.code, raised.value.cause.step_id, raised.value.cause.message) == ("busy", "flaky", "down")
    assert await sk.execute(workflow, resume_failed=True) == "up"
    assert (paid.count, flaky.count) == (1, 2)


async def test_a_retried_parent_replays_its_finished_child_and_reruns_the_failed_one(sk):
    steady, flaky = Effect(), Effect(OSError(), "ok")

    async def parent():
        await sk.run("steady", steady)
        return await sk.run("flaky", flaky)

    assert await sk.execute(lambda: sk.run("parent", parent, retry=QUICK)) == "ok"
    assert (steady.count, flaky.count) == (1, 2)


@pytest.mark.parametrize(
    ("error", "retry", "count"),
    [
        (OSError(), QUICK, 3),
        (Failure(permanent=True), QUICK, 1),
        (Failure(retry_after=0), Retry(max_attempts=2, initial_delay=3600), 2),
    ],
)
async def test_retries_follow_the_policy_and_the_error(sk, error, retry, count):
    effect = Effect(error)
    with pytest.raises(WorkflowError):
        await sk.execute(lambda: sk.run("step", effect, retry=retry))
    assert [step.attempt for step in effect.steps] == list(range(1, count + 1))
    assert len({step.idempotency_key for step in effect.steps}) == 1


async def test_now_and_new_id_replay(sk):
    async def workflow():
        return await sk.now(), await sk.new_id()

    first, again = await sk.twice(workflow)
    assert first == again
    assert first[0].utcoffset().total_seconds() == 0


async def test_the_last_report_of_progress_is_recorded(sk):
    def workflow():
        for done in range(50):
            stepkeep.progress(done + 1, 50, "rows")

    await sk.execute(workflow)
    assert sk.workflow().progress == pb.Progress(done=50, total=50, note="rows")


async def test_a_spent_budget_parks_the_workflow(sk):
    async def workflow():
        with pytest.raises(Invalid, match="outside any step"):
            await sk.spend("usd", 1)
        while True:
            await sk.run("call", lambda: sk.spend("usd", 2))

    with pytest.raises(stepkeep.Parked):
        await sk.execute(workflow, budgets={"usd": 3})
    assert sk.workflow().spent["usd"] == 4


async def test_another_version_must_say_that_it_upgrades(sk):
    def leave():
        raise Leave

    with pytest.raises(Leave):
        await sk.execute(leave, version="v1")
    with pytest.raises(stepkeep.Mismatch):
        await sk.execute(stepkeep.started_version, version="v2")
    assert await sk.execute(stepkeep.started_version, version="v2", upgrade_from=["v1"]) == "v1"


@pytest.mark.parametrize("cache_size", [1, 16 << 20])
def test_a_replay_reads_pages_and_is_right_even_if_they_do_not_fit(client, monkeypatch, cache_size):
    calls, call = [], client._connection.call

    def workflow():
        return [stepkeep.run("step", str.ljust, str(n), 60_000).strip() for n in range(40)]

    def cut_short():
        workflow()
        raise Leave

    with pytest.raises(Leave):
        client.execute(f"paged-{cache_size}", cut_short)
    monkeypatch.setattr(_replay, "_MAX_BYTES", cache_size)
    monkeypatch.setattr(client._connection, "call", lambda r, *more: calls.append(type(r)) or call(r, *more))
    assert client.execute(f"paged-{cache_size}", workflow) == [str(n) for n in range(40)]
    assert pb.FinishStepRequest not in calls
    assert calls.count(pb.ReadOutcomesRequest) < 10
    assert cache_size == 1 or pb.BeginStepRequest not in calls


def test_a_thread_needs_the_context(client):
    def workflow():
        with ThreadPoolExecutor() as pool:
            with pytest.raises(Invalid, match="copy_context"):
                pool.submit(stepkeep.run, "step", list).result()
            return pool.submit(contextvars.copy_context().run, stepkeep.run, "step", lambda: True).result()

    assert client.execute("threads", workflow) is True


def test_the_blocking_api_refuses_an_async_function_and_records_nothing(client):
    async def body():
        return "never"

    with pytest.raises(Invalid, match=r"stepkeep\.aio"):
        client.execute("mixed", lambda: stepkeep.run("step", body, at_most_once=True))
    assert client.execute("mixed", lambda: stepkeep.run("step", lambda: "ran", at_most_once=True)) == "ran"
