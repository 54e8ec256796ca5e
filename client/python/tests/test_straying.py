"""A replay that strays from the record has no new effect, and a program that is right never parks."""

import asyncio

import pytest
from apis import Effect, Leave

import stepkeep
from stepkeep import Done, Mismatch, aio
from stepkeep import _pb as pb

only_asyncio = pytest.mark.parametrize("sk", ["asyncio"], indirect=True)

pytestmark = pytest.mark.usefixtures("catch_up_briefly")


async def half_done(sk, fn):
    async def leave():
        await fn()
        raise Leave

    with pytest.raises(Leave):
        await sk.execute(leave)


def pay(sk, name, effect, amount=100):
    return sk.run(name, effect, input=amount, at_most_once=True)


@pytest.mark.parametrize("how", ["operator", "code"])
async def test_a_renamed_effect_parks_until_the_rename_is_declared(sk, how):
    charge = Effect("ch_1", "ch_2")
    await half_done(sk, lambda: pay(sk, "charge", charge))
    with pytest.raises(Mismatch, match=r'"charge-card".*"charge"'):
        await sk.execute(lambda: pay(sk, "charge-card", charge))

    options = {"renamed": {"charge": "charge-card"}, "resume_failed": True}
    if how == "operator":
        sk.call(pb.ResolveStepRequest(workflow_id=sk.id, step_id="charge-card", renamed_from="charge"))
        options = {}
    assert await sk.execute(lambda: pay(sk, "charge-card", charge), **options) == "ch_1"
    assert charge.count == 1


async def test_an_effect_that_was_put_in_a_scope_parks_until_that_is_declared(sk):
    charge = Effect("ch_1", "ch_2")

    async def scoped():
        with stepkeep.scope("billing"):
            return await pay(sk, "charge", charge)

    await half_done(sk, lambda: pay(sk, "charge", charge))
    with pytest.raises(Mismatch):
        await sk.execute(scoped)
    assert await sk.execute(scoped, renamed={"charge": "billing/charge"}, resume_failed=True) == "ch_1"


async def test_a_renamed_map_and_a_renamed_body_keep_their_steps(sk):
    charge = Effect("ch_1", "ch_2", "ch_3")

    async def body(leaves):
        paid = await pay(sk, "charge", charge)
        if leaves:
            raise Leave
        return paid

    async def workflow(items, outer, leaves):
        return await sk.map(items, lambda _: pay(sk, "charge", charge), [0]), await sk.run(outer, body, leaves)

    with pytest.raises(Leave):
        await sk.execute(lambda: workflow("items", "outer", True))
    renamed = {"items": "lines", "outer": "order"}
    assert await sk.execute(lambda: workflow("lines", "order", False), renamed=renamed) == [["ch_1"], "ch_2"]


@pytest.mark.parametrize("second", ["step", "child", "memory"])
async def test_the_other_branch_of_a_coin_toss_does_not_happen(sk, second):
    voucher, refund = Effect(), Effect()

    async def workflow(heads):
        if heads:
            await sk.run("voucher", voucher, at_most_once=True)
        elif second == "step":
            await sk.run("refund", refund, at_most_once=True)
        elif second == "child":
            await sk.start_child("refund", sk.id)
        else:
            await sk.memory().put("refund", 1)

    await half_done(sk, lambda: workflow(True))
    with pytest.raises(Mismatch, match="voucher"):
        await sk.execute(lambda: workflow(False))
    assert (refund.count, list(sk.steps())) == (0, ["voucher"])


@only_asyncio
async def test_the_branches_are_told_apart_even_where_each_step_is_a_task(sk):
    async def workflow(heads):
        if heads:
            await asyncio.gather(aio.run("pay-voucher", str, 1, at_most_once=True))
        else:
            await asyncio.gather(aio.run("pay-refund", pytest.fail, 2, at_most_once=True))

    await half_done(sk, lambda: workflow(True))
    with pytest.raises(Mismatch, match="pay-voucher"):
        await sk.execute(lambda: workflow(False))


async def test_a_workflow_does_not_complete_without_an_effect_until_that_is_declared_removed(sk):
    await half_done(sk, lambda: pay(sk, "notify", Effect()))
    with pytest.raises(stepkeep.Parked, match="notify"):
        await sk.execute(lambda: "done")
    assert sk.state() == "parked"
    assert await sk.execute(lambda: "done", removed=["notify"], resume_failed=True) == "done"


async def test_an_effect_that_is_inserted_under_a_recorded_name_runs_once_it_is_said_to_be_new(sk):
    paid = []

    async def workflow(*items):
        for item in items:
            await sk.run("charge", paid.append, item, input=item, at_most_once=True)

    await half_done(sk, lambda: workflow("order"))
    with pytest.raises(Mismatch):
        await sk.execute(lambda: workflow("deposit", "order"))
    sk.call(pb.ResolveStepRequest(workflow_id=sk.id, step_id=sk.workflow().park.step_id, new=True))
    await sk.execute(lambda: workflow("deposit", "order"))
    assert paid == ["order", "deposit"]


async def test_an_inserted_plain_step_and_a_loop_in_another_order_do_not_park(sk):
    paid = []

    async def workflow(items):
        if "c" in items:
            await sk.run("inserted", list)
        for item in items:
            await sk.run(f"pay-{item}", paid.append, item, at_most_once=True)

    await half_done(sk, lambda: workflow("ab"))
    await sk.execute(lambda: workflow("cba"))
    assert paid == ["a", "b", "c"]


async def test_a_loop_and_a_lost_race_do_not_park(sk):
    charge = Effect()

    async def loser():
        await pay(sk, "hold", charge)
        await sk.client.signal(sk.id, "held", dedup_id="once")
        await sk.receive("never", int)

    async def turn(number):
        await pay(sk, "charge", charge, number)
        return Done(number) if number == 2 else number + 1

    async def workflow():
        await sk.race("race", loser, lambda: sk.receive("held", object))
        await sk.loop("turns", 0, turn)

    async def longer():
        await workflow()
        await pay(sk, "last", charge)

    await half_done(sk, workflow)
    await sk.execute(longer)
    assert charge.count == 5


@only_asyncio
async def test_a_new_effect_waits_for_a_slower_branch_to_reach_its_record(sk):
    first, second = Effect(), Effect()

    async def slow():
        await asyncio.sleep(0.2)
        await pay(sk, "hotel", first)

    await half_done(sk, slow)
    await sk.execute(lambda: asyncio.gather(slow(), aio.run("flight", second, at_most_once=True)))
    assert (first.count, second.count) == (1, 1)


async def test_no_effect_begins_while_the_record_cannot_be_read(sk, monkeypatch):
    recorded, new, connection = Effect("ch_1"), Effect(), sk.plain_client._connection
    call, seen = connection.call, []

    async def failing(request, *more):
        if isinstance(request, pb.ReadOutcomesRequest):
            raise stepkeep.Damaged("a page is damaged")
        return await call(request, *more)

    async def workflow(goes_on):
        seen.append(await pay(sk, "charge", recorded))
        if goes_on:
            await pay(sk, "new", new)

    await half_done(sk, lambda: workflow(False))
    monkeypatch.setattr(connection, "call", failing)
    for goes_on in (True, False):
        with pytest.raises(stepkeep.Damaged):
            await sk.execute(lambda goes_on=goes_on: workflow(goes_on))
    assert (seen, recorded.count, new.count) == (["ch_1"] * 3, 1, 0)


@pytest.mark.parametrize(
    "changes", [{"renamed": ["a"]}, {"renamed": {"a": ""}}, {"removed": list(map(str, range(65)))}]
)
async def test_changes_that_make_no_sense_are_refused(sk, changes):
    with pytest.raises(stepkeep.Invalid):
        await sk.execute(list, **changes)
