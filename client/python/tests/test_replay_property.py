"""However a generated program is interrupted, it observes what it did before, and has each guarded effect once.

STEPKEEP_SEEDS=100-200 tries other programs.
"""

import asyncio
import contextlib
import itertools
import json
import os
import uuid

import pytest
from apis import Leave, serving
from programs import Run, World, generate

import stepkeep
from stepkeep import _pb as pb

FIRST_SEED, LAST_SEED = map(int, os.environ.get("STEPKEEP_SEEDS", "3-4").split("-"))
pytestmark = pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))

_RECORDING = (pb.BeginStepRequest, pb.FinishStepRequest)


@contextlib.contextmanager
def interrupted_at(sk, point):
    """Ends an execution once so many of its calls have been answered, and gives a list that then has an item.

    At an even point it is as if the process died, and no further call arrives. At an odd one the caller leaves.
    """
    connection, answers, reached = sk.plain_client._connection, itertools.count(2), []
    call = connection.call

    async def failing(request, *more):
        if reached and point % 2 == 0 and isinstance(request, _RECORDING):
            raise stepkeep.LeaseLost("the process has died")
        reply = await call(request, *more)
        if isinstance(request, _RECORDING) and next(answers) == point // 2 + 2:
            reached.append(point)
            execution = connection.holders[request.lease]
            if point % 2 == 0:
                raise execution.halt(stepkeep.LeaseLost("the process has died"))
            execution.interrupt(Leave())
        return reply

    connection.call = failing
    try:
        yield reached
    finally:
        del connection.call


def resolve_doubts(sk, world):
    """Is the operator for a guarded step that was cut off, or that no replay comes to, as in a lost race."""
    for step in sk.call(pb.ListStepsRequest(workflow_id=sk.id, state=pb.STEP_STATE_UNCERTAIN)).steps:
        result = world.by_key.get(step.idempotency_key)
        how = {"retry": True} if result is None else {"done": pb.Value(json=json.dumps(result))}
        sk.call(pb.ResolveStepRequest(workflow_id=sk.id, step_id=step.step_id, **how))


async def resolving(sk, world, workflow):
    while True:
        with contextlib.suppress(stepkeep.Uncertain):
            return await sk.execute(workflow)
        resolve_doubts(sk, world)


async def finish(sk, world, program):
    """Runs the program to its end, and then replays the whole of it."""

    async def to_the_end():
        await Run(sk, world).main(program)
        world.runs[-1].built_on = len(world.runs[-1].log)
        raise Leave

    with pytest.raises(Leave):
        await resolving(sk, world, to_the_end)
    await resolving(sk, world, lambda: Run(sk, world).main(program))
    world.check()


async def test_a_program_that_is_interrupted_at_any_call(sk, seed):
    program = generate(seed, "blocking" if sk.blocking else "asyncio")
    for point in itertools.count():
        sk.id, world = uuid.uuid4().hex, World(f"{seed} {point}")

        async def first(world=world):
            await Run(sk, world).main(program)
            raise Leave

        with (
            interrupted_at(sk, point) as reached,
            pytest.raises((Leave, stepkeep.LeaseLost, stepkeep.Uncertain)) as end,
        ):
            await sk.execute(first)
        await finish(sk, world, program)
        if not reached and end.type is Leave:
            break


async def test_a_program_that_is_unloaded_at_every_wait(sk, meanwhile, seed):
    program, world = generate(seed, "blocking" if sk.blocking else "asyncio"), World(seed)

    async def workflow():
        run = Run(sk, world)
        await run.main(program)
        run.built_on = len(run.log)
        await sk.receive("end", object)

    with serving(sk, meanwhile, {"": workflow}, idle_time=0):
        await sk.client.start(sk.id, sk.id)
        while sk.steps().get("end") != "waiting" or sk.workflow().owner:
            if sk.state() == "parked":
                assert sk.workflow().park.reason == pb.PARK_REASON_UNCERTAIN, sk.workflow().park.message
                resolve_doubts(sk, world)
            await asyncio.sleep(0.01)
        await sk.client.signal(sk.id, "end")
        await sk.client.result(sk.id, object)
    world.check()
