"""The Python SDK for Stepkeep.

Execute a workflow with a `Client`, and wrap each costly or irreversible action in `run`. When the program runs again
after a crash, `run` returns the recorded result instead of repeating the action. `stepkeep.aio` has the same API for
asyncio.

There is one rule: code outside steps runs again on resume, so it may depend only on the workflow's input and on the
results of steps.
"""

from stepkeep import aio
from stepkeep._approval import Approval, Decision, Review
from stepkeep._blocking import (
    Client,
    Memory,
    Worker,
    ask,
    checkpoint,
    checkpoints,
    child_result,
    declare_plan,
    loop,
    map,
    new_id,
    now,
    race,
    receive,
    request_approval,
    rewind,
    run,
    sleep,
    spend,
    start_child,
)
from stepkeep._checkpoint import Mark, notes
from stepkeep._environment import Environment, Workspace
from stepkeep._errors import (
    Busy,
    Canceled,
    Closed,
    Conflict,
    Damaged,
    Denied,
    Expired,
    Forbidden,
    Halt,
    Invalid,
    LeaseLost,
    Mismatch,
    NoSidecar,
    NoSpace,
    NotFound,
    Parked,
    Rejected,
    StepError,
    StepkeepError,
    TimedOut,
    Uncertain,
    WorkflowError,
)
from stepkeep._execution.position import StepInfo, current_step, scope, started_version, workflow_id
from stepkeep._failure import Failure, NotDone, Retry
from stepkeep._memory import MemoryEntry, MemoryVersion
from stepkeep._plan import Audit, Finding, Planned
from stepkeep._run import progress
from stepkeep._save import CheckpointInfo, Loaded
from stepkeep._steps.attempt import Done
from stepkeep._wait import Child

__all__ = [
    "Approval",
    "Audit",
    "Busy",
    "Canceled",
    "CheckpointInfo",
    "Child",
    "Client",
    "Closed",
    "Conflict",
    "Damaged",
    "Decision",
    "Denied",
    "Done",
    "Environment",
    "Expired",
    "Failure",
    "Finding",
    "Forbidden",
    "Halt",
    "Invalid",
    "LeaseLost",
    "Loaded",
    "Mark",
    "Memory",
    "MemoryEntry",
    "MemoryVersion",
    "Mismatch",
    "NoSidecar",
    "NoSpace",
    "NotDone",
    "NotFound",
    "Parked",
    "Planned",
    "Rejected",
    "Retry",
    "Review",
    "StepError",
    "StepInfo",
    "StepkeepError",
    "TimedOut",
    "Uncertain",
    "Worker",
    "WorkflowError",
    "Workspace",
    "aio",
    "ask",
    "checkpoint",
    "checkpoints",
    "child_result",
    "current_step",
    "declare_plan",
    "loop",
    "map",
    "new_id",
    "notes",
    "now",
    "progress",
    "race",
    "receive",
    "request_approval",
    "rewind",
    "run",
    "scope",
    "sleep",
    "spend",
    "start_child",
    "started_version",
    "workflow_id",
]
