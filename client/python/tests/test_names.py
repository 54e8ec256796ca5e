"""Steps that share a name each get their own result, or else halt the execution."""

import asyncio
import contextlib
import contextvars
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from apis import Effect, Leave

import stepkeep
from stepkeep import Invalid, Mismatch, Retry, aio
from stepkeep import _pb as pb
from stepkeep._execution import execution as _execution
from stepkeep._execution import replay as _replay
from stepkeep._values.digest import arguments_of, input_fields

only_asyncio = pytest.mark.parametrize("sk", ["asyncio"], indirect=True)
only_blocking = pytest.mark.parametrize("sk", ["blocking"], indirect=True)


def in_threads(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(contextvars.copy_context().run, job) for job in jobs]
        return [future.result() for future in futures]


def own_key(*_):
    return stepkeep.current_step().idempotency_key


@only_asyncio
@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("by", ["argument", "input", "partial"])
async def test_calls_side_by_side_get_their_own_results_in_any_order(sk, by, guarded):
    orders = iter(["abc", "cab"])

    def call(item):
        if by == "input":
            return aio.run("fetch", lambda: own_key(), input=item, at_most_once=guarded)
        if by == "partial":
            return aio.run("fetch", functools.partial(own_key, item), at_most_once=guarded)
        return aio.run("fetch", own_key, threading.Lock(), item, at_most_once=guarded)

    async def workflow():
        items = next(orders)
        return dict(zip(items, await asyncio.gather(*map(call, items)), strict=True))

    first, again = await sk.twice(workflow)
    assert first == again
    assert len(set(first.values())) == len(sk.steps()) == 3


@only_asyncio
async def test_an_interrupted_call_keeps_its_key_when_the_order_changes(sk):
    keys = {}

    async def fetch(item):
        keys.setdefault(item, set()).add(own_key())
        if len(sk.steps()) == 2 and sk.workflow().executions == 1 and item == "b":
            raise Leave
        if sk.workflow().executions == 1:
            await asyncio.Event().wait()

    with pytest.raises(Leave):
        await sk.execute(lambda: asyncio.gather(*(aio.run("fetch", fetch, item) for item in "ab")))
    await sk.execute(lambda: asyncio.gather(*(aio.run("fetch", fetch, item) for item in "cba")))
    assert [len(keys[item]) for item in "abc"] == [1, 1, 1]
    assert len(set.union(*keys.values())) == 3


@only_asyncio
async def test_a_task_may_share_a_name_with_the_workflows_own_call(sk):
    async def workflow():
        task = asyncio.create_task(aio.run("fetch", str, 1))
        return await aio.run("fetch", str, 2), await task

    assert await sk.twice(workflow) == [("2", "1")] * 2


@only_asyncio
async def test_now_new_id_and_sleep_work_in_two_tasks(sk):
    async def branch(seconds):
        return await aio.now(), await aio.sleep("nap", seconds), await aio.new_id(), await aio.now()

    first, again = await sk.twice(lambda: asyncio.gather(branch(0.05), branch(0)))
    assert first == again


@only_blocking
async def test_threads_get_their_own_results_whichever_comes_first(sk):
    leaders = iter("xy")

    async def workflow():
        leader, led = next(leaders), threading.Event()

        def balance(account):
            if account != leader:
                led.wait()
            found = stepkeep.run("balance", str.upper, account)
            led.set()
            return found

        return in_threads(lambda: balance("x"), lambda: balance("y"))

    assert await sk.twice(workflow) == [["X", "Y"]] * 2


@pytest.mark.parametrize("sk", ["asyncio"], indirect=True)
@pytest.mark.parametrize(
    "calls",
    [
        lambda body: [aio.run("refund", body), aio.run("refund", body)],
        lambda body: [aio.run("refund", lambda _: body(), object()) for _ in range(2)],
        lambda body: [aio.run("refund", max, 1, threading.Lock()) for _ in range(2)],
        lambda body: [aio.map("refund", lambda _: aio.run("one", body), [n]) for n in range(2)],
    ],
    ids=["no arguments", "no JSON form", "the same JSON form", "maps"],
)
async def test_calls_that_nothing_tells_apart_halt_past_except_exception(sk, calls):
    async def workflow():
        with contextlib.suppress(Exception):
            await asyncio.gather(*calls(Effect()))
        return "swallowed"

    with pytest.raises(Invalid, match="already running") as raised:
        await sk.execute(workflow)
    assert isinstance(raised.value, Mismatch)
    assert sk.state() == "parked"
    assert '"refund" is already running' in sk.workflow().park.message


@only_blocking
async def test_threads_that_share_a_name_with_nothing_to_tell_them_apart_halt(sk):
    together, turn = threading.Barrier(2), threading.Lock()

    def balance(account):
        stepkeep.run(f"fetch-{account}", together.wait)
        with turn:
            return stepkeep.run("balance", lambda: account)

    with pytest.raises(Invalid, match="two threads"):
        await sk.execute(lambda: in_threads(lambda: balance("x"), lambda: balance("y")))


@only_blocking
async def test_jobs_that_take_turns_in_threads_may_share_a_name_and_change_its_arguments(sk, monkeypatch):
    monkeypatch.setattr(_execution, "_QUIET", 0.01)
    stamps = iter(range(10))

    async def workflow():
        return [in_threads(lambda: stepkeep.run("ask", str, next(stamps)))[0] for _ in range(3)]

    assert await sk.twice(workflow) == [["0", "1", "2"]] * 2


@only_asyncio
async def test_a_receive_that_was_left_waiting_does_not_swallow_the_next_ones_signal(sk):
    async def workflow():
        tasks = [asyncio.create_task(call) for call in (aio.receive("go", int), aio.sleep("nap", 0))]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await aio.receive("go", int)

    with pytest.raises(Invalid, match=r"stepkeep\.race"):
        await sk.execute(workflow)


async def test_a_guarded_name_that_repeats_with_nothing_to_tell_the_calls_apart_halts(sk):
    effect = Effect()

    async def workflow():
        for _ in range(2):
            with contextlib.suppress(Exception):
                await sk.run("pay", effect, at_most_once=True)

    with pytest.raises(Invalid, match="used again with no input"):
        await sk.execute(workflow)
    assert (effect.count, sk.state()) == (1, "parked")


@pytest.mark.parametrize("by_input", [False, True])
async def test_a_changed_amount_never_pays_again(sk, monkeypatch, by_input):
    monkeypatch.setattr(_execution, "_QUIET", 0.01)
    paid = []

    async def pay(*amounts):
        for amount in amounts:
            await sk.run("charge", paid.append, amount, at_most_once=True, **({"input": amount} if by_input else {}))
        raise Leave

    with pytest.raises(Leave):
        await sk.execute(lambda: pay(100, 200))
    for amounts in [(101, 200), (50, 100, 200)]:
        with pytest.raises(Mismatch):
            await sk.execute(lambda amounts=amounts: pay(*amounts), resume_failed=True)
    assert paid == [100, 200]


@only_asyncio
async def test_a_retried_body_finds_its_steps_in_another_order(sk):
    orders, ran = iter(["ab", "ba"]), []

    async def body():
        items = next(orders)
        found = await asyncio.gather(*(aio.run("fetch", lambda item: ran.append(item) or item, i) for i in items))
        if items == "ab":
            raise OSError
        return found

    assert await sk.execute(lambda: aio.run("outer", body, retry=Retry(initial_delay=0.001))) == ["b", "a"]
    assert sorted(ran) == ["a", "b"]


async def test_inputs_are_matched_beyond_the_memory_budget(sk, monkeypatch):
    monkeypatch.setattr(_replay, "_MAX_BYTES", 1)
    orders = iter([range(40), range(39, -1, -1)])

    async def workflow():
        return {n: (await sk.run("step", str.ljust, str(n), 60_000, input=n)).strip() for n in next(orders)}

    assert await sk.twice(workflow) == [{n: str(n) for n in range(40)}] * 2


async def test_a_mismatch_names_the_field_that_differs_and_can_be_waved_through(sk, monkeypatch):
    monkeypatch.setattr(_execution, "_QUIET", 0.01)

    async def ask(prompt):
        reply = await sk.run("llm", str.upper, prompt, input={"model": "m", "messages": ["hello", prompt]})
        if prompt == "old":
            raise Leave
        return reply

    with pytest.raises(Leave):
        await sk.execute(lambda: ask("old"))
    with pytest.raises(Mismatch, match=r"messages\[1\]"):
        await sk.execute(lambda: ask("new"))
    sk.call(pb.ResolveStepRequest(workflow_id=sk.id, step_id="llm", keep=True))
    assert await sk.execute(lambda: ask("new")) == "OLD"


def test_input_fields_go_breadth_first_within_their_bounds():
    fields = input_fields(b'{"a":[{"b":{"c":1}},2],"d\\n":null}')
    assert [field.path for field in fields] == ["a", "d\ufffd", "a[0]", "a[1]", "a[0].b"]
    assert fields[3].checksum == 0x1AD5BE0D
    assert len(input_fields(str([[0] * 60] * 60).encode())) == 128


def test_a_digest_of_arguments_is_stable_and_leaves_them_as_they_are():
    @dataclass
    class Order:
        items: object

    def digest(*arguments):
        return arguments_of(functools.partial(print, *arguments)).digest

    cycle, numbers = [], iter([1])
    cycle.append(cycle)
    assert digest(Order({"a": 1, "b": {2, 3}}), cycle) == digest({"items": {"b": [2, 3], "a": 1.0}}, cycle)
    assert len({digest("a", "b"), digest("a,b"), digest(["a", "b"]), digest(1), digest("1"), digest(True)}) == 6
    assert (digest(numbers), next(numbers)) == (b"", 1)
