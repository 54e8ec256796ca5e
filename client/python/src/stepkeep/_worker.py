"""Runs the workflows that the sidecar offers: new ones, those whose owner died, and those whose wait has ended."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._environment import check_enclosed
from stepkeep._errors import Interrupted, Invalid, Parked, StepkeepError, WorkflowError
from stepkeep._execution.execution import Execution
from stepkeep._execution.idle import IdleTracker
from stepkeep._execution.runner import TROUBLE_DELAY, Runner, is_trouble
from stepkeep._limit import Seconds
from stepkeep._runtime.cutoff import GRACE, CutOff, shielded, within
from stepkeep._runtime.drive import Ended, Latch, Operation, Spawn, Wait, pause
from stepkeep._transport.connection import log
from stepkeep._values.value import ABSENT, NULL, Codec, Unfit, annotation, codec, result_codec
from stepkeep._workflow import BaseClient, CodeOptions, check_arity, open_request, open_workflow, takes


class _Semaphore:
    """A semaphore that threads and event loops can share."""

    def __init__(self, count: int) -> None:
        self.free = count
        self._lock = threading.Lock()
        self._freed: Latch[None] = Latch()

    async def room(self, *, take: bool = False) -> None:
        while True:
            with self._lock:
                if self.free > 0:
                    self.free -= take
                    return
                freed = self._freed
            await Wait(freed)

    def release(self) -> None:
        with self._lock:
            self.free += 1
            freed = self._freed
            self._freed = Latch()
        freed.set(None)


# A workflow that one more crash would park holds this semaphore until it has made progress. A poison workflow kills the
# whole process, so there is one semaphore for the process. The workflows that died with it then get their last chance
# while it is not running.
_probation = _Semaphore(1)


@dataclass
class _Function:
    fn: Callable[..., Any]
    request: pb.OpenWorkflowRequest
    # This is None if the function takes no input.
    inputs: Codec | None
    results: Codec

    async def bind(self, execution: Execution, opened: pb.OpenWorkflowResponse) -> Callable[[], Any]:
        given = opened.HasField("input")
        if self.inputs is None or (not given and takes(self.fn, 0)):
            return self.fn
        value = await execution.connection.fetch(execution.id, opened.input) if given else NULL
        try:
            return functools.partial(self.fn, self.inputs.decode(value))
        except Unfit as why:
            raise execution.mismatch("", why) from None


class BaseWorker:
    """What the blocking and the asyncio `Worker` share."""

    def __init__(
        self, client: BaseClient, *, concurrency: int = 64, idle_time: Seconds = 5, drain_time: Seconds = 20
    ) -> None:
        if concurrency < 1:
            raise Invalid("a worker needs a concurrency of at least 1")
        self._connection = client._connection
        self._idle_time = limit.seconds("idle_time", idle_time)
        self._drain_time = limit.seconds("drain_time", drain_time)
        self._slots = _Semaphore(concurrency)
        self._functions: list[_Function] = []
        self._serving = False
        self._draining: Latch[None] = Latch()
        self._trouble: Latch[BaseException] = Latch()
        self._executions: set[Execution] = set()
        self._running: set[Latch[Ended]] = set()

    def register(
        self, name: str, fn: Callable[..., Any], *, input_type: Any = ABSENT, **options: Unpack[CodeOptions]
    ) -> None:
        """Registers `fn` to run the workflows with this name. A name can be registered once for each version.

        `fn` takes the workflow's input, or no argument. If the input does not fit its type, the workflow parks.
        """
        what = f"workflow {name!r}"
        rest = dict[str, Any](options)
        results = result_codec(what, fn, rest.pop("result_type", ABSENT))
        request = open_request(name=limit.check_id("the name of a workflow", name), **rest)
        request.offered = True
        request.wants_permit = True
        inputs = None
        if takes(fn, 1) or not takes(fn, 0):
            check_arity(what, fn, 1)
            whose = f"the input of {what}"
            inputs = codec(whose, annotation(whose, fn, 0) if input_type is ABSENT else input_type)
        if self._serving:
            raise Invalid(f"{what} is registered after serve was called")
        if any((other.request.name, other.request.version) == (name, request.version) for other in self._functions):
            raise Invalid(f"{what} is registered twice for version {request.version!r}")
        self._functions.append(_Function(fn, request, inputs, results))

    def stop(self) -> None:
        """Makes `serve` drain and return. It is safe to call from any thread or from a signal handler."""
        self._draining.set(None)

    def _fail(self, error: BaseException) -> None:
        self._trouble.set(error)
        self.stop()

    async def _serve(self) -> None:
        if self._serving or not self._functions:
            raise Invalid("a worker serves once, and needs a registered workflow")
        self._serving = True
        hurry: Latch[None] = Latch()

        def noted(interruption: BaseException) -> None:
            if self._draining and isinstance(interruption, KeyboardInterrupt):
                hurry.set(None)
                self._give_up()
            self._fail(interruption)

        for intake in (self._announce, self._take_work, self._take_last_chances):
            await self._spawn(self._until_drain(intake))
        with contextlib.suppress(CutOff):
            await shielded(self._drain(), hurry, noted)
        if self._trouble:
            raise self._trouble.value

    async def _drain(self) -> None:
        await Wait(self._draining)
        with contextlib.suppress(CutOff):
            await within(pause(self._drain_time), self._join())
        self._give_up()
        for execution in self._executions.copy():
            await execution.guarded_steps_ended()
        await within(pause(2 * GRACE), self._join())  # a blocking body cannot be made to end

    def _give_up(self) -> None:
        for execution in self._executions.copy():
            execution.interrupt(Interrupted("its worker is out of time to drain"))

    async def _spawn(self, operation: Operation[None]) -> None:
        ended = (await Spawn(operation)).ended
        self._running.add(ended)
        self._running.difference_update([one for one in self._running.copy() if one])

    async def _join(self) -> None:
        while pending := [one for one in self._running.copy() if not one]:
            await Wait(pending[0])

    async def _until_drain(self, intake: Callable[[], Operation[None]]) -> None:
        try:
            while not self._draining:
                await intake()
        except CutOff:
            pass
        except BaseException as error:
            self._fail(error)

    async def _offers(self, most: int, *, last_chance: bool = False) -> list[pb.Offer]:
        request = pb.AwaitWorkRequest(limit=min(most, 1000), last_chance=last_chance)
        for function in self._functions:
            code = function.request
            request.registrations.add(name=code.name, version=code.version, upgrade_from=code.upgrade_from)
        return list((await within(Wait(self._draining), self._connection.call(request))).offers)

    async def _room(self, semaphore: _Semaphore, *, take: bool = False) -> None:
        await within(Wait(self._draining), semaphore.room(take=take))

    async def _announce(self) -> None:
        """Keeps a request open, so that operators can see the worker even while it is full."""
        await self._offers(0)

    async def _take_work(self) -> None:
        await self._room(self._slots)
        for offer in await self._offers(max(self._slots.free, 1)):
            await self._room(self._slots, take=True)
            await self._spawn(self._run(offer, lambda: None))

    async def _take_last_chances(self) -> None:
        # A full worker must not hold the probation semaphore, which other workers share.
        await self._room(self._slots)
        await self._room(_probation)
        offers = await self._offers(1, last_chance=True)
        await self._room(self._slots, take=True)
        await self._room(_probation, take=True)
        await self._spawn(self._run(offers[0], functools.cache(_probation.release)))

    async def _run(self, offer: pb.Offer, cleared: Callable[[], None]) -> None:
        """Executes an offered workflow. `cleared` is called once it has made progress or ended, and maybe again."""
        try:
            await self._execute(offer, cleared)
        # The error's text is not logged, because it may contain the workflow's data.
        except WorkflowError:
            log.warning("workflow %r failed; stepkeep status shows why", offer.workflow_id)
        except StepkeepError as error:
            if isinstance(error, Parked) or (is_trouble(error) and not self._draining):
                log.warning("workflow %r did not complete: %s", offer.workflow_id, error)
        except (KeyboardInterrupt, SystemExit) as error:
            self._fail(error)
        except BaseException:
            if not self._draining:
                log.exception("workflow %r crashed", offer.workflow_id)
        finally:
            cleared()
            self._slots.release()

    async def _execute(self, offer: pb.Offer, cleared: Callable[[], None]) -> None:
        function = self._functions[offer.registration]
        request = pb.OpenWorkflowRequest(workflow_id=offer.workflow_id)
        request.MergeFrom(function.request)
        try:
            await within(Wait(self._draining), self._connection.connect())
            asked = time.monotonic()
            opened = await open_workflow(self._connection, request)
        except StepkeepError as error:
            if is_trouble(error):
                await pause(TROUBLE_DELAY, self._draining)
            raise
        idle_tracker = IdleTracker(self._idle_time, self._draining, cleared)
        execution = Runner(self._connection, offer.workflow_id, opened, asked, idle_tracker)
        check_enclosed(execution, opened)
        self._executions.add(execution)
        try:
            await execution.run(lambda: function.bind(execution, opened), function.results)
        finally:
            self._executions.discard(execution)
