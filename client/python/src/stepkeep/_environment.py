"""What a rewind restores along with a workflow: directories, and environments that the user defines."""

import base64
import contextlib
import functools
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import Invalid, Parked
from stepkeep._execution.execution import FENCES, Caller, Execution
from stepkeep._execution.position import context_at
from stepkeep._failure import describe
from stepkeep._runtime.cutoff import CutOff
from stepkeep._runtime.drive import Call, Operation
from stepkeep._steps.step import Step
from stepkeep._transport.binary import ask_binary, blob_name
from stepkeep._transport.connection import log
from stepkeep._values.value import Value


class Environment(Protocol):
    """State outside the journal, such as a database, that a checkpoint saves and a rewind restores.

    The methods must not run steps. Under asyncio they may be async.
    """

    def snapshot(self) -> bytes | Awaitable[bytes]:
        """Returns what `restore` needs: the state itself, or the name of a copy that is kept elsewhere."""

    def restore(self, snapshot: bytes, /) -> Awaitable[None] | None:
        """Restores the state in `snapshot`. If the call is interrupted, it is made again."""


@dataclass(frozen=True)
class Workspace:
    """A directory to save with a checkpoint, without the files that git ignores or .stepkeepignore excludes.

    `max_file_size` and `max_size` replace the default limits, in bytes.
    """

    directory: str | os.PathLike[str]
    max_file_size: int | None = None
    max_size: int | None = None


OneWorkspace: TypeAlias = str | os.PathLike[str] | Workspace


class _Directory:
    def __init__(self, name: str, workspace: Workspace) -> None:
        if not os.fspath(workspace.directory):
            raise Invalid("the directory of a workspace is empty")
        self.name = name
        self.directory = os.path.abspath(os.path.expanduser(workspace.directory))
        if limit.utf8(self.directory).decode() != self.directory:
            raise Invalid(f"the path of the workspace {self.directory!r} is not valid UTF-8")
        self._caps = {"max_file_size": workspace.max_file_size, "max_size": workspace.max_size}

    async def snapshot(self, step: Step, base: pb.BlobRef | None) -> pb.BlobRef:
        taken = (await self._ask(step, "snapshot", base))["snapshot"]
        return pb.BlobRef(sha256=base64.b64decode(taken["sha256"]), size=taken["size"])

    async def trouble(self, step: Caller, snapshot: pb.BlobRef) -> str:
        """Returns why the workflow cannot resume in this directory, or an empty string if it can."""
        reply = await self._ask(step, "missing", snapshot)
        return str(reply.get("trouble", "is missing or empty")) if reply["missing"] else ""

    async def restore(self, step: Step, snapshot: pb.BlobRef, number: int) -> None:
        reply = await self._ask(step, "restore", snapshot, number)
        for left in reply.get("left", []):
            log.warning("the restore of %r in workflow %r had to %s", self.directory, step.execution.id, left)

    async def _ask(self, step: Caller, operation: str, snapshot: pb.BlobRef | None, restore: int = 0) -> Any:
        execution = step.execution
        request = self._caps | {
            "operation": operation,
            "workflow_id": execution.id,
            "lease": execution.lease,
            "environment": self.name,
            "directory": self.directory,
            "snapshot": snapshot and blob_name(snapshot),
            "restore": restore,
        }
        return await step.cancellable(ask_binary(execution.connection, request))


class _Custom:
    directory = ""

    def __init__(self, name: str, environment: Environment) -> None:
        self.name = limit.check_id("an environment's name", name)
        self._environment = environment

    async def snapshot(self, step: Step, base: pb.BlobRef | None) -> pb.BlobRef:
        data = pb.SnapshotData(data=await _call_environment(step, lambda: self._environment.snapshot()) or b"")
        blob = Value(data.SerializeToString(), False)
        return await step.cancellable(step.execution.connection.write_blob(step.execution.id, blob))

    async def restore(self, step: Step, snapshot: pb.BlobRef, number: int) -> None:
        execution = step.execution
        blob = await step.cancellable(execution.connection.fetch(execution.id, pb.Value(blob=snapshot)))
        await _call_environment(step, lambda: self._environment.restore(pb.SnapshotData.FromString(blob.data).data))
        await step.call(pb.RecordRestoreRequest(lease=execution.lease, restore=number, restored=self.name))


async def _call_environment(step: Step, fn: Callable[[], Any]) -> Any:
    ended = await Call(fn, context_at(None), step.position.cutoff(step.execution.fenced), step.note)
    if ended.error is not None:
        step.check()
    return ended.unwrap()


@contextlib.contextmanager
def _parking(step: Caller, trouble: str) -> Iterator[None]:
    """Parks the workflow if the block raises, unless the error only means that the work was stopped."""
    try:
        yield
    except (*FENCES, Parked, CutOff):
        raise
    except Exception as error:
        step.check()
        raise step.execution.fault(f"{trouble}: {describe(error)}") from None


async def _check(directories: Sequence[tuple[_Directory, pb.BlobRef]], checkpoint: int, step: Caller) -> None:
    """Parks the workflow if one of its directories has lost the work that the checkpoint saved."""
    for one, blob in directories:
        with _parking(step, f'directory "{one.directory}" cannot be checked'):
            trouble = await one.trouble(step, blob)
        if trouble:
            raise step.execution.fault(f'directory "{one.directory}" {trouble}', checkpoint)


async def _resume_on(step: Step, check: Callable[[Caller], Operation[None]]) -> None:
    """Runs a check of directories now, and again after each wait."""
    step.execution.recheck.check = check
    await check(step)


def _check_as_recorded(snapshots: Sequence[pb.Snapshot], checkpoint: int) -> Callable[[Caller], Operation[None]]:
    directories = [
        (_Directory(snapshot.environment, Workspace(os.fsdecode(snapshot.directory))), snapshot.blob)
        for snapshot in snapshots
        if snapshot.directory
    ]
    return functools.partial(_check, directories, checkpoint)


async def check_skipped(step: Step, skipped: pb.Checkpoint) -> None:
    """Checks the directories of a checkpoint that the replay skips, at their recorded paths."""
    if skipped.snapshots:
        await _resume_on(step, _check_as_recorded(skipped.snapshots, skipped.number))


def check_enclosed(execution: Execution, opened: pb.OpenWorkflowResponse) -> None:
    """Schedules a check of directories for a checkpoint inside a finished race, which the replay does not enter."""
    if opened.enclosed_checkpoint:
        execution.recheck.check = _check_as_recorded(opened.enclosed_snapshots, opened.enclosed_checkpoint)
        execution.recheck.note_wait()


class Environments:
    """The environments of one checkpoint, or of every checkpoint of one loop."""

    def __init__(self, workspace: OneWorkspace | Sequence[OneWorkspace], custom: Mapping[str, Environment]) -> None:
        self._all: dict[str, _Directory | _Custom] = {}
        for n, one in enumerate([workspace] if isinstance(workspace, str | os.PathLike | Workspace) else workspace, 1):
            name = "workspace" if n == 1 else f"workspace#{n}"
            self._all[name] = _Directory(name, one if isinstance(one, Workspace) else Workspace(one))
        for name, environment in custom.items():
            if name in self._all:
                raise Invalid(f"two environments have the name {name!r}")
            self._all[name] = _Custom(name, environment)

    def __bool__(self) -> bool:
        return bool(self._all)

    async def snapshot(self, step: Step, bases: Sequence[pb.Snapshot]) -> list[pb.Snapshot]:
        blobs = {base.environment: base.blob for base in bases}
        taken = []
        for name, environment in self._all.items():
            with _parking(step, f'environment "{name}" cannot be saved with checkpoint "{step.id}"'):
                blob = await environment.snapshot(step, blobs.get(name))
            taken.append(pb.Snapshot(environment=name, blob=blob, directory=environment.directory.encode()))
        return taken

    async def restore_or_check(self, step: Step, saved: pb.SaveCheckpointResponse) -> None:
        """Restores or checks the environments of a replayed checkpoint, if the sidecar asks for that."""
        if saved.HasField("restore"):
            step.execution.restores.add(step)
            try:
                await self._restore(step, saved.restore)
            finally:
                step.execution.restores.discard(step)
            step.execution.recheck.check = self.check_of(saved.checkpoint)
        elif saved.resumed_from:
            await _resume_on(step, self.check_of(saved.checkpoint))

    def check_of(self, saved: pb.Checkpoint) -> Callable[[Caller], Operation[None]]:
        """Returns the check of a checkpoint's directories, at the paths that the code gives them."""
        named = [(self._of(snapshot), snapshot.blob) for snapshot in saved.snapshots]
        directories = [(one, blob) for one, blob in named if isinstance(one, _Directory)]
        return functools.partial(_check, directories, saved.number)

    def _of(self, snapshot: pb.Snapshot) -> _Directory | _Custom | None:
        environment = self._all.get(snapshot.environment)
        return environment if environment and bool(environment.directory) == bool(snapshot.directory) else None

    async def _restore(self, step: Step, restore: pb.Restore) -> None:
        for snapshot in restore.pending:
            name = snapshot.environment
            environment = self._of(snapshot)
            if environment is None:
                raise step.execution.fault(f'it has the environment "{name}", which the code no longer gives it')
            with _parking(step, f'environment "{name}" cannot be restored'):
                await environment.restore(step, snapshot.blob, restore.number)
