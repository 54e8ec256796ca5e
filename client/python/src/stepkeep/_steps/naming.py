"""Assigns a step ID to a call: the name, plus a number if the name is used again.

Calls with the same name can come in a different order on a replay. So a call that has a digest, of its input or else of
its arguments, takes the record with the same digest. Only a call with no digest is matched by position. If that could
give it another call's record, the execution halts.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._execution.names import OpenCall, current_caller
from stepkeep._execution.order import Phase
from stepkeep._execution.replay import Entry, numbered
from stepkeep._execution.spec import LITERAL_MARK
from stepkeep._runtime.drive import is_call_task
from stepkeep._steps.context import StepContext


class Naming:
    """One call's use of a name, from before it has a number until it ends."""

    def __init__(self, step: StepContext, key: str) -> None:
        self._step = step
        self._key = key
        self._replay = step.execution.replay
        self._names = step.frame.names
        self._caller = current_caller() if step.asyncio_task is None else self._names.caller_of_tasks()
        # In a thread without its own scope, the order of calls is unpredictable.
        self._is_racing = self._caller.thread != step.position.thread
        self._digest = b""
        self._is_open = False

    async def begin(self) -> None:
        """Assigns the step its ID and its recorded entry, or raises the reason why it cannot have one."""
        step = self._step
        replay = self._replay
        if replay.wants_pages():
            await step.look_up(replay.read_ahead())
        may_have_tries = step.spec.is_model_call and step.frame.step is not None
        if (may_have_tries or step.spec.lossy_hash) and replay.has_more:
            await step.look_up(replay.read_to_end())
        with replay.lock:
            step.is_past_replay = replay.is_used_up()
            self._uses = self._names.uses(self._key)
            old_number = self._adopt_lossy_record() if step.spec.lossy_hash else 0
            self._find_digest()
            self._refuse_ambiguity()
            self._uses.add(step, self._digest)
            self._is_open = True
            self._names.count_open(self._caller, +1)
            self._uses.count += 1
            self._uses.last_caller = self._caller
            if old_number:
                self._take(old_number)
                return
            if may_have_tries:
                self._pass_over_repeated_tries()
            if self._take_by_position():
                return

        if replay.has_more:
            await step.look_up(replay.read_to_end())
        if self._take_by_digest():
            return
        if self._is_worth_catching_up():
            step.order.enter(step.ticket, Phase.WAITING)
            await step.catch_up_on_names(lambda: not replay.lowest(self._key))
        with replay.lock:
            if not self._take_by_digest():
                self._take_what_is_left()

    def end(self) -> None:
        if self._is_open:
            with self._replay.lock:
                self._uses.remove(self._step)
                self._names.count_open(self._caller, -1)

    def earlier_receives(self) -> list[OpenCall]:
        """For a receive, returns the earlier receives of the same name that are still open."""
        with self._replay.lock:
            return list(itertools.takewhile(lambda other: other is not self._step, self._uses.open[b""]))

    def _adopt_lossy_record(self) -> int:
        """Returns the number of the step that release 0.1.0 recorded for this call, or 0.

        The call then uses that hash.
        """
        spec = self._step.spec
        number = self._replay.lowest(self._key, spec.lossy_hash)
        entry = self._replay.find(numbered(self._key, number)) if number else None
        if entry is None or entry.match_hash == LITERAL_MARK:
            return 0
        spec.adopt_lossy_hash()
        return number

    def _find_digest(self) -> None:
        step = self._step
        spec = self._step.spec
        if spec.fans_out or spec.follows_order:
            return
        may_be_concurrent = self._is_racing or bool(self._uses.open) or not is_call_task(step.asyncio_task)
        if not spec.bound_hash and (spec.is_effect or may_be_concurrent or self._next_entry_has_match_hash()):
            step.match_hash = spec.arguments().digest
        self._digest = spec.bound_hash or step.match_hash
        step.claims_first = bool(self._digest) and not spec.is_effect and (self._is_racing or bool(self._uses.open))

    def _next_entry_has_match_hash(self) -> bool:
        if self._step.is_past_replay:
            return False
        entry = self._replay.find(numbered(self._key, self._uses.lowest))
        return entry is not None and bool(entry.match_hash)

    def _refuse_ambiguity(self) -> None:
        spec = self._step.spec
        uses = self._uses
        if spec.follows_order:
            return
        if uses.open:
            self._refuse_overlap()
        if spec.guarded and uses.count and not self._digest:
            raise self._halt(
                f'guarded step "{self._key}" is used again with no input, so a replay could take one effect '
                "for another; add input= or a stepkeep.scope"
            )
        last = uses.last_caller
        if self._digest or last is None or last.thread == self._caller.thread:
            return
        # The frame's own thread has most likely joined the other thread, unless that one still has an open step.
        may_race = self._is_racing or self._names.has_open_step(last)
        if may_race and last.ran_beside_another and self._caller.ran_beside_another:
            raise self._halt(
                f'step "{self._key}" is used by two threads that run side by side, so a replay could give one '
                "the other's result; pass what it acts on as an argument or as input=, or give each a stepkeep.scope"
            )

    def _refuse_overlap(self) -> None:
        step = self._step
        open_calls = self._uses.open
        # A call that began alone had no digest computed, so compute it now.
        for other in list(open_calls.get(b"", ())):
            if not other.spec.fans_out and other.spec.arguments().digest:
                self._uses.remove(other)
                self._uses.add(other, other.spec.arguments().digest)

        digests = (b"", self._digest) if self._digest else tuple(open_calls)
        for digest in digests:
            rival = next((other for other in open_calls.get(digest, ()) if not other.is_being_cancelled()), None)
            if rival is None or self._may_overlap(rival):
                continue
            if step.spec.kind == pb.STEP_KIND_RECEIVE:
                raise self._halt(
                    f'step "{self._key}" is already waiting for that signal, and would take it first; '
                    "cancel a receive that you give up on, or use stepkeep.race or timeout="
                )
            raise self._halt(
                f'step "{self._key}" is already running, so a replay could not tell the two apart; pass what it '
                "acts on as an argument or as input=, or give each task or thread its own stepkeep.scope"
            )

    def _may_overlap(self, rival: OpenCall) -> bool:
        step = self._step
        spec = self._step.spec
        if spec.kind == rival.spec.kind == pb.STEP_KIND_RECEIVE:
            in_one_loop = step.ticket.loop is not None and step.ticket.loop is rival.ticket.loop
            return in_one_loop and step.handed_before == rival.handed_before
        if not self._digest or self._uses.digests[rival] != self._digest:
            return False
        return bool(spec.bound_hash) or spec.arguments().is_interchangeable_with(rival.spec.arguments())

    def _pass_over_repeated_tries(self) -> None:
        """Skips ahead to the last of a library's recorded retries of a model call.

        A new attempt of the enclosing body lets every failed step run again. If an earlier try ran again and succeeded,
        the reply would be paid for twice, and no call would reach the recorded one.
        """
        replay = self._replay
        key = self._key
        while number := replay.lowest(key, self._digest):
            entry = replay.find(numbered(key, number))
            if not entry or not entry.unbound or entry.sequence or not replay.has_another(key, self._digest, number):
                return
            self._step.frame.body.made.append(replace(entry))
            replay.take(numbered(key, number))
            self._uses.taken.add(number)

    def _lowest_free(self) -> tuple[int, Entry | None]:
        uses = self._uses
        while True:
            if uses.lowest in uses.taken:
                uses.taken.remove(uses.lowest)
            else:
                entry = self._replay.find(numbered(self._key, uses.lowest))
                is_anothers = entry is not None and (
                    entry.taken or (entry.removed and entry.input_hash != self._step.spec.bound_hash)
                )
                if not is_anothers:
                    return uses.lowest, entry
            uses.lowest += 1

    def _take_by_position(self) -> bool:
        number, entry = self._lowest_free()
        if self._digest and self._replay.may_have_entries() and (entry is None or entry.digest != self._digest):
            return False
        self._take(number)
        return True

    def _take_by_digest(self) -> bool:
        with self._replay.lock:
            number = self._replay.lowest(self._key, self._digest)
            if number:
                self._take(number)
            return number > 0

    def _is_worth_catching_up(self) -> bool:
        """Returns whether the name's other records may belong to calls that are yet to come."""
        number = self._replay.lowest(self._key)
        entry = self._replay.find(numbered(self._key, number)) if number else None
        return entry is not None and bool(entry.digest) and not entry.unbound

    def _take_what_is_left(self) -> None:
        """Takes a record with a different digest, or else a new number.

        The sidecar decides if a different input is allowed.
        """
        step = self._step
        uses = self._uses
        number = self._replay.lowest(self._key)
        entry = self._replay.find(numbered(self._key, number)) if number else None
        if entry is None or step.interruption is not None:
            self._take(self._new_number())
            return

        if not step.spec.bound_hash and not entry.unbound:
            side_by_side = self._replay.has_overlap or self._caller.ran_beside_another
            if (entry.match_hash and self._is_racing and side_by_side) or (step.spec.guarded and uses.count > 1):
                raise self._halt(
                    f'step "{self._key}" has other arguments than the recorded step "{entry.step_id}", and its '
                    "position does not show whether it is that step; run the code that recorded it",
                    entry.step_id,
                )
        self._take(number, has_guessed=step.spec.guarded and not step.spec.bound_hash and not entry.unbound)

    def _new_number(self) -> int:
        number, entry = self._lowest_free()
        if entry is not None and entry.removed:
            return number
        while entry is not None or number in self._uses.taken:
            number += 1
            entry = self._replay.find(numbered(self._key, number))
        return number

    def _take(self, number: int, *, has_guessed: bool = False) -> None:
        step = self._step
        uses = self._uses
        if uses.has_guessed and step.spec.guarded and not step.spec.bound_hash:
            raise self._halt(
                f'guarded step "{self._key}" is used again, after a call that had other arguments than its record, '
                "so this one could repeat an effect; run the code that recorded it"
            )
        step_id = numbered(self._key, number)
        limit.check_size("the step's ID", len(step_id.encode()), limit.STEP_ID)
        uses.has_guessed = uses.has_guessed or has_guessed
        uses.taken.add(number)
        step.identify(step_id)

    def _halt(self, message: str, step_id: str = "") -> BaseException:
        return self._step.halt_as_ambiguous(step_id or self._key, message)
