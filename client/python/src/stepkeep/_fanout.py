"""`map` and `race`, which run functions concurrently."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from stepkeep._errors import Invalid
from stepkeep._execution.idle import Task
from stepkeep._execution.order import Phase
from stepkeep._execution.position import Branch, Frame, Position, RaceLost, RaceOff, context_at
from stepkeep._execution.spec import Spec
from stepkeep._failure import Outcome
from stepkeep._runtime.cutoff import shielded
from stepkeep._runtime.drive import Call, Ended, Latch, NeedsAsyncio, Operation, Spawn, Wait
from stepkeep._steps.step import Step, named
from stepkeep._values.value import Won, annotation, canonical_json, codec, won_codec


def _child_frame(step: Step, branch: Branch | None, *, in_map: bool = False) -> Frame:
    outer = step.frame
    return Frame(
        step.execution, outer.body, parent=step.id, ticket=step.ticket, outer=outer, branch=branch, in_map=in_map
    )


async def _call(fn: Callable[[], Any], position: Position) -> Ended:
    return await Call(fn, context_at(position), Wait(), lambda _: True)


async def _run_concurrently(step: Step, operations: Sequence[Operation[None]]) -> None:
    """Runs operations concurrently and waits for all of them. If the caller is cancelled, so are they."""
    spawned = [await Spawn(operation) for operation in operations]

    def noted(interruption: BaseException) -> None:
        step.note(interruption)
        for one in spawned:
            one.cancel()

    async def join() -> None:
        for one in spawned:
            await Wait(one.ended)
        for one in spawned:
            one.ended.value.unwrap()

    await shielded(join(), step.execution.interrupted, noted)


def _is_outcome(ended: Ended) -> bool:
    error = ended.error
    return error is None or (isinstance(error, Exception) and not isinstance(error, NeedsAsyncio))


async def _look(step: Step) -> Outcome | None:
    """Returns the recorded outcome of a map or a race, if any.

    Other outcomes are held back meanwhile, because the steps inside it may come before them in the order.
    """
    if step.entry is None:
        step.order.enter(step.ticket, Phase.LOOKING)
    with step.reporting():
        return await step.look()


async def _record(step: Step, ended: Ended) -> Outcome:
    step.spec.body = ended.unwrap
    with step.reporting():
        return await step.resolve()


async def _stop_if_interrupted(step: Step) -> None:
    """Raises whatever interrupted the caller. A cancellation by the workflow's own code is recorded first."""
    with step.reporting():
        if step.is_own_cancel():
            await step.resolve()


async def map_items(name: str, fn: Callable[[Any], Any], items: Iterable[Any], concurrency: int) -> Any:
    if concurrency < 1 or isinstance(items, set | frozenset):
        raise Invalid(f"map {name!r} needs a concurrency of at least 1, and items in a fixed order, which a set lacks")
    listed = list(items)
    async with named(name, Spec(input=canonical_json("a map", {"map": len(listed)}), fans_out=True)) as step:
        outcome = await _look(step)
        if outcome is None:
            with step.reporting(postponing=True):
                ends = await _run_items(step, fn, listed, concurrency)
            await _stop_if_interrupted(step)
            failed = next((ended for ended in ends if ended.error is not None), None)
            if failed is None:
                return [ended.value for ended in ends]
            for ended in ends:
                if isinstance(ended.error, KeyboardInterrupt | SystemExit):
                    ended.unwrap()
            outcome = await _record(step, failed) if _is_outcome(failed) else failed.unwrap()
        step.raise_if_failed(outcome)
        what = f"the result of map {name!r}"  # only an operator gives the step a result
        return step.decode(codec(what, _list_of(annotation(what, fn))), outcome.value)


def _list_of(kind: Any) -> Any:
    return list[kind]


async def _run_items(step: Step, fn: Callable[[Any], Any], items: list[Any], concurrency: int) -> list[Ended]:
    idle_tracker = step.execution.idle_tracker
    frame = _child_frame(step, step.frame.branch, in_map=True)
    ends = [Ended()] * len(items)
    indexes = itertools.count()
    failed = Latch[None]()

    async def work(task: Task) -> None:
        try:
            while not failed and step.interruption is None and (index := next(indexes)) < len(items):
                position = step.position._replace(frame=frame, path=f"{step.id}/{index}/", task=task)
                ends[index] = await _call(functools.partial(fn, items[index]), position)
                if ends[index].error is not None:
                    failed.set(None)
        finally:
            idle_tracker.end(task)

    tasks = [idle_tracker.fork(step.position.task) for _ in range(min(concurrency, len(items)))]
    with step.inactive():
        await _run_concurrently(step, [work(task) for task in tasks])
        await step.rejoin(frame)
    return ends


async def race(name: str, branches: Sequence[Callable[[], Any]], result_type: Any) -> tuple[int, Any]:
    if not branches:
        raise Invalid(f"race {name!r} has no branch")
    results = won_codec(f"race {name!r}", branches, result_type)
    spec = Spec(input=canonical_json("a race", {"race": len(branches)}), codec=results, fans_out=True, is_race=True)
    async with named(name, spec) as step:
        outcome = await _look(step)
        if outcome is None:
            with step.reporting(postponing=True):
                winner, ended, won_at = await _run_branches(step, branches)
            if not (won_at and step.is_own_cancel()):  # a winner on record beats the cancellation
                await _stop_if_interrupted(step)
            if not _is_outcome(ended):
                if step.frame.branch is not None:
                    step.frame.branch.cut = True
                ended.unwrap()
            # The winner may have consumed a signal, so it is recorded even if an enclosing race is lost.
            step.outlasting = won_at > 0
            spec.race_winner = str(winner)
            outcome = await _record(step, replace(ended, value=Won(winner, ended.value)))
            outcome = outcome._replace(sequence=won_at or outcome.sequence)  # it ended when its winner did
        won = step.result_from(outcome)
        return won.winner, won.result


async def _run_branches(step: Step, fns: Sequence[Callable[[], Any]]) -> tuple[int, Ended, int]:
    """Returns the winner's index, how it ended, and the sequence number of its last outcome.

    The sequence number is 0 if the winner had no outcome or was cut off.
    """
    idle_tracker = step.execution.idle_tracker
    decided = Latch[RaceLost]()
    branches = [Branch() for _ in fns]
    tasks = [idle_tracker.fork(step.position.task) for _ in fns]
    ends: dict[int, Ended] = {}  # in the order in which they ended

    async def run(index: int) -> None:
        frame = _child_frame(step, branches[index])
        races = (*step.position.races, decided)
        position = step.position._replace(frame=frame, path=f"{step.id}/{index}/", task=tasks[index], races=races)
        ended = await _call(fns[index], position)
        ends[index] = ended
        if not (branches[index].cut and idle_tracker.drained):  # a drain lets the bodies in other branches finish
            stands = _is_outcome(ended) or step.lost()
            decided.set(RaceLost("another branch won the race") if stands else RaceOff("the race was cut off"))
        await step.rejoin(frame)

    try:
        with step.inactive():
            await _run_concurrently(step, [run(index) for index in range(len(fns))])
    finally:
        # Until now, the winner's task has kept the workflow loaded while the losers stopped.
        for task in tasks:
            idle_tracker.end(task)

    def whole(index: int) -> bool:
        return branches[index].last > 0 and not branches[index].cut and _is_outcome(ends[index])

    # Several branches may have finished while the workflow was unloaded. The history says which was first.
    winner = next(iter(ends))
    for index in filter(whole, range(len(fns))):
        if branches[index].last < branches[winner].last or not _is_outcome(ends[winner]):
            winner = index
    for ended in ends.values():
        if isinstance(ended.error, KeyboardInterrupt | SystemExit):
            ended.unwrap()
    return winner, ends[winner], branches[winner].last if whole(winner) else 0
