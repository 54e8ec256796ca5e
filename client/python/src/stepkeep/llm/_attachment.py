"""Records a body that is too large for an error's details, as the result of a step nested in the failing one.

No code waits for that step, so it has no place in the order of outcomes.
"""

import hashlib

from stepkeep import _pb as pb
from stepkeep._errors import Mismatch
from stepkeep._execution.execution import Execution
from stepkeep._run import call_or_halt
from stepkeep._values.value import Value


async def _begin(execution: Execution, step_id: str, *, peek: bool) -> pb.BeginStepResponse:
    parent = step_id.rpartition("/")[0]
    request = pb.BeginStepRequest(
        lease=execution.lease, step_id=step_id, parent_step_id=parent, peek=peek, seen_sequence=0, builtin=True
    )
    verdict: pb.BeginStepResponse = await execution.permits.call(request)
    return verdict


async def attach(execution: Execution, parent: str, data: bytes) -> str:
    """Records `data` and returns its step's ID. The ID is a hash, since another attempt may have different bytes."""
    step_id = f"{parent}/reply-{hashlib.sha256(data).hexdigest()[:16]}"

    async def record() -> None:
        verdict = await _begin(execution, step_id, peek=False)
        if not verdict.HasField("execute"):
            return
        request = pb.FinishStepRequest(
            lease=execution.lease,
            step_id=step_id,
            parent_step_id=parent,
            attempt=verdict.execute.attempt,
            seen_sequence=0,
            builtin=True,
            result=await execution.connection.send(execution.id, Value(data, False)),
        )
        await execution.permits.call(request)

    await call_or_halt(execution, record())
    return step_id


async def attached(execution: Execution, step_id: str) -> bytes:
    found: list[Value] = []

    async def read() -> None:
        verdict = await _begin(execution, step_id, peek=True)
        if not verdict.recorded.HasField("result"):
            raise Mismatch(f'step "{step_id}", which held the body of a reply, has no result')
        found.append(await execution.connection.fetch(execution.id, verdict.recorded.result))

    await call_or_halt(execution, read())
    return found[0].data
