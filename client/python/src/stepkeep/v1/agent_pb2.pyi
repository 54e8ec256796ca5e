from stepkeep.v1 import budget_pb2 as _budget_pb2
from stepkeep.v1 import checkpoint_pb2 as _checkpoint_pb2
from stepkeep.v1 import plan_pb2 as _plan_pb2
from stepkeep.v1 import reason_pb2 as _reason_pb2
from stepkeep.v1 import restore_pb2 as _restore_pb2
from stepkeep.v1 import rewind_pb2 as _rewind_pb2
from stepkeep.v1 import signal_pb2 as _signal_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from stepkeep.v1 import value_pb2 as _value_pb2
from stepkeep.v1 import worker_pb2 as _worker_pb2
from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AttachRequest(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    def __init__(self, calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ...) -> None: ...

class AttachResponse(_message.Message):
    __slots__ = ("replies", "changed_leases")
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    CHANGED_LEASES_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    changed_leases: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ..., changed_leases: _Optional[_Iterable[str]] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("id", "abandon", "open_workflow", "begin_step", "finish_step", "close_workflow", "renew_lease", "report_progress", "read_outcomes", "await_step", "await_workflow", "start_workflow", "await_work", "signal_workflow", "record_spend", "save_checkpoint", "load_checkpoint", "declare_plan", "rewind", "record_restore", "ping")
    ID_FIELD_NUMBER: _ClassVar[int]
    ABANDON_FIELD_NUMBER: _ClassVar[int]
    OPEN_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    BEGIN_STEP_FIELD_NUMBER: _ClassVar[int]
    FINISH_STEP_FIELD_NUMBER: _ClassVar[int]
    CLOSE_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    RENEW_LEASE_FIELD_NUMBER: _ClassVar[int]
    REPORT_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    READ_OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    AWAIT_STEP_FIELD_NUMBER: _ClassVar[int]
    AWAIT_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    START_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    AWAIT_WORK_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    RECORD_SPEND_FIELD_NUMBER: _ClassVar[int]
    SAVE_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    LOAD_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    DECLARE_PLAN_FIELD_NUMBER: _ClassVar[int]
    REWIND_FIELD_NUMBER: _ClassVar[int]
    RECORD_RESTORE_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    id: int
    abandon: bool
    open_workflow: _workflow_pb2.OpenWorkflowRequest
    begin_step: _step_pb2.BeginStepRequest
    finish_step: _step_pb2.FinishStepRequest
    close_workflow: _workflow_pb2.CloseWorkflowRequest
    renew_lease: _workflow_pb2.RenewLeaseRequest
    report_progress: _workflow_pb2.ReportProgressRequest
    read_outcomes: _step_pb2.ReadOutcomesRequest
    await_step: _step_pb2.AwaitStepRequest
    await_workflow: _workflow_pb2.AwaitWorkflowRequest
    start_workflow: _worker_pb2.StartWorkflowRequest
    await_work: _worker_pb2.AwaitWorkRequest
    signal_workflow: _signal_pb2.SignalWorkflowRequest
    record_spend: _budget_pb2.RecordSpendRequest
    save_checkpoint: _checkpoint_pb2.SaveCheckpointRequest
    load_checkpoint: _checkpoint_pb2.LoadCheckpointRequest
    declare_plan: _plan_pb2.DeclarePlanRequest
    rewind: _rewind_pb2.RewindRequest
    record_restore: _restore_pb2.RecordRestoreRequest
    ping: bool
    def __init__(self, id: _Optional[int] = ..., abandon: bool = ..., open_workflow: _Optional[_Union[_workflow_pb2.OpenWorkflowRequest, _Mapping]] = ..., begin_step: _Optional[_Union[_step_pb2.BeginStepRequest, _Mapping]] = ..., finish_step: _Optional[_Union[_step_pb2.FinishStepRequest, _Mapping]] = ..., close_workflow: _Optional[_Union[_workflow_pb2.CloseWorkflowRequest, _Mapping]] = ..., renew_lease: _Optional[_Union[_workflow_pb2.RenewLeaseRequest, _Mapping]] = ..., report_progress: _Optional[_Union[_workflow_pb2.ReportProgressRequest, _Mapping]] = ..., read_outcomes: _Optional[_Union[_step_pb2.ReadOutcomesRequest, _Mapping]] = ..., await_step: _Optional[_Union[_step_pb2.AwaitStepRequest, _Mapping]] = ..., await_workflow: _Optional[_Union[_workflow_pb2.AwaitWorkflowRequest, _Mapping]] = ..., start_workflow: _Optional[_Union[_worker_pb2.StartWorkflowRequest, _Mapping]] = ..., await_work: _Optional[_Union[_worker_pb2.AwaitWorkRequest, _Mapping]] = ..., signal_workflow: _Optional[_Union[_signal_pb2.SignalWorkflowRequest, _Mapping]] = ..., record_spend: _Optional[_Union[_budget_pb2.RecordSpendRequest, _Mapping]] = ..., save_checkpoint: _Optional[_Union[_checkpoint_pb2.SaveCheckpointRequest, _Mapping]] = ..., load_checkpoint: _Optional[_Union[_checkpoint_pb2.LoadCheckpointRequest, _Mapping]] = ..., declare_plan: _Optional[_Union[_plan_pb2.DeclarePlanRequest, _Mapping]] = ..., rewind: _Optional[_Union[_rewind_pb2.RewindRequest, _Mapping]] = ..., record_restore: _Optional[_Union[_restore_pb2.RecordRestoreRequest, _Mapping]] = ..., ping: bool = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("id", "refusal", "open_workflow", "begin_step", "finish_step", "close_workflow", "renew_lease", "report_progress", "read_outcomes", "await_step", "await_workflow", "start_workflow", "await_work", "signal_workflow", "record_spend", "save_checkpoint", "load_checkpoint", "declare_plan", "rewind", "record_restore", "ping")
    ID_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    OPEN_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    BEGIN_STEP_FIELD_NUMBER: _ClassVar[int]
    FINISH_STEP_FIELD_NUMBER: _ClassVar[int]
    CLOSE_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    RENEW_LEASE_FIELD_NUMBER: _ClassVar[int]
    REPORT_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    READ_OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    AWAIT_STEP_FIELD_NUMBER: _ClassVar[int]
    AWAIT_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    START_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    AWAIT_WORK_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    RECORD_SPEND_FIELD_NUMBER: _ClassVar[int]
    SAVE_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    LOAD_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    DECLARE_PLAN_FIELD_NUMBER: _ClassVar[int]
    REWIND_FIELD_NUMBER: _ClassVar[int]
    RECORD_RESTORE_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    id: int
    refusal: Refusal
    open_workflow: _workflow_pb2.OpenWorkflowResponse
    begin_step: _step_pb2.BeginStepResponse
    finish_step: _step_pb2.FinishStepResponse
    close_workflow: _workflow_pb2.CloseWorkflowResponse
    renew_lease: _workflow_pb2.RenewLeaseResponse
    report_progress: _workflow_pb2.ReportProgressResponse
    read_outcomes: _step_pb2.ReadOutcomesResponse
    await_step: _step_pb2.AwaitStepResponse
    await_workflow: _workflow_pb2.AwaitWorkflowResponse
    start_workflow: _worker_pb2.StartWorkflowResponse
    await_work: _worker_pb2.AwaitWorkResponse
    signal_workflow: _signal_pb2.SignalWorkflowResponse
    record_spend: _budget_pb2.RecordSpendResponse
    save_checkpoint: _checkpoint_pb2.SaveCheckpointResponse
    load_checkpoint: _checkpoint_pb2.LoadCheckpointResponse
    declare_plan: _plan_pb2.DeclarePlanResponse
    rewind: _rewind_pb2.RewindResponse
    record_restore: _restore_pb2.RecordRestoreResponse
    ping: bool
    def __init__(self, id: _Optional[int] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ..., open_workflow: _Optional[_Union[_workflow_pb2.OpenWorkflowResponse, _Mapping]] = ..., begin_step: _Optional[_Union[_step_pb2.BeginStepResponse, _Mapping]] = ..., finish_step: _Optional[_Union[_step_pb2.FinishStepResponse, _Mapping]] = ..., close_workflow: _Optional[_Union[_workflow_pb2.CloseWorkflowResponse, _Mapping]] = ..., renew_lease: _Optional[_Union[_workflow_pb2.RenewLeaseResponse, _Mapping]] = ..., report_progress: _Optional[_Union[_workflow_pb2.ReportProgressResponse, _Mapping]] = ..., read_outcomes: _Optional[_Union[_step_pb2.ReadOutcomesResponse, _Mapping]] = ..., await_step: _Optional[_Union[_step_pb2.AwaitStepResponse, _Mapping]] = ..., await_workflow: _Optional[_Union[_workflow_pb2.AwaitWorkflowResponse, _Mapping]] = ..., start_workflow: _Optional[_Union[_worker_pb2.StartWorkflowResponse, _Mapping]] = ..., await_work: _Optional[_Union[_worker_pb2.AwaitWorkResponse, _Mapping]] = ..., signal_workflow: _Optional[_Union[_signal_pb2.SignalWorkflowResponse, _Mapping]] = ..., record_spend: _Optional[_Union[_budget_pb2.RecordSpendResponse, _Mapping]] = ..., save_checkpoint: _Optional[_Union[_checkpoint_pb2.SaveCheckpointResponse, _Mapping]] = ..., load_checkpoint: _Optional[_Union[_checkpoint_pb2.LoadCheckpointResponse, _Mapping]] = ..., declare_plan: _Optional[_Union[_plan_pb2.DeclarePlanResponse, _Mapping]] = ..., rewind: _Optional[_Union[_rewind_pb2.RewindResponse, _Mapping]] = ..., record_restore: _Optional[_Union[_restore_pb2.RecordRestoreResponse, _Mapping]] = ..., ping: bool = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("reason", "message", "park_reason")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PARK_REASON_FIELD_NUMBER: _ClassVar[int]
    reason: _reason_pb2.Reason
    message: str
    park_reason: _workflow_pb2.ParkReason
    def __init__(self, reason: _Optional[_Union[_reason_pb2.Reason, str]] = ..., message: _Optional[str] = ..., park_reason: _Optional[_Union[_workflow_pb2.ParkReason, str]] = ...) -> None: ...
