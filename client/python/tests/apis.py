"""Lets a test that is written with await run against the blocking API too."""

import asyncio
import contextlib
import functools
import inspect
import uuid

import pytest

import stepkeep
from stepkeep import _pb as pb
from stepkeep._runtime.drive import block


def unawaited(fn):
    """Returns fn as a blocking function. Over the blocking API, its coroutine never suspends."""
    if not inspect.isfunction(fn):
        return fn

    @functools.wraps(fn)
    def call(*args):
        result = fn(*args)
        return block(result) if inspect.iscoroutine(result) else result

    return call


class Blocking:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        async def call(*args, **options):
            return getattr(self.target, name)(*map(unawaited, args), **{k: unawaited(v) for k, v in options.items()})

        return call


class Api:
    """One API, with a workflow ID of its own and an operator's view of that workflow."""

    def __init__(self, functions, client):
        self.functions = functions
        self.client = client
        self.id = uuid.uuid4().hex
        self.blocking = isinstance(client, Blocking)
        self.plain_client = client.target if self.blocking else client

    def __getattr__(self, name):
        return getattr(self.functions, name)

    async def execute(self, fn, *args, **options):
        return await self.client.execute(self.id, fn, *args, **options)

    async def twice(self, fn):
        """Returns what fn returns on a first run and on a replay."""
        seen = []

        async def cut_short():
            seen.append(await fn())
            raise Leave

        for _ in range(2):
            with pytest.raises(Leave):
                await self.execute(cut_short)
        return seen

    def memory(self):
        memory = self.plain_client.memory(self.id)
        return Blocking(memory) if self.blocking else memory

    def call(self, request):
        return block(self.plain_client._connection.call(request))

    def workflow(self):
        return self.call(pb.GetWorkflowRequest(workflow_id=self.id)).workflow

    def state(self):
        try:
            return pb.WorkflowState.Name(self.workflow().state).removeprefix("WORKFLOW_STATE_").lower()
        except stepkeep.NotFound:
            return None

    def steps(self):
        listed = self.call(pb.ListStepsRequest(workflow_id=self.id)).steps
        return {step.step_id: pb.StepState.Name(step.state).removeprefix("STEP_STATE_").lower() for step in listed}

    def approvals(self):
        try:
            return self.call(pb.ListApprovalsRequest(workflow_id=self.id)).approvals
        except stepkeep.NotFound:
            return []


class Leave(BaseException):
    """Ends an execution with no outcome."""


class Effect:
    """A body that counts its calls, and raises or returns each of its answers in turn, and then the last."""

    def __init__(self, *answers):
        self.answers = answers or (None,)
        self.steps = []

    @property
    def count(self):
        return len(self.steps)

    def __call__(self):
        answer = self.answers[min(self.count, len(self.answers) - 1)]
        self.steps.append(stepkeep.current_step())
        if isinstance(answer, BaseException):
            raise answer
        return answer


@contextlib.contextmanager
def serving(sk, meanwhile, functions, **options):
    worker = (stepkeep if sk.blocking else stepkeep.aio).Worker(sk.plain_client, **options)
    for name, fn in functions.items():
        worker.register(sk.id + name, unawaited(fn) if sk.blocking else fn)
    served = meanwhile(worker.serve if sk.blocking else lambda: asyncio.run(worker.serve()))
    try:
        yield worker
    finally:
        worker.stop()
        served.result()
