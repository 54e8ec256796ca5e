from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from stepkeep.v1 import replay_pb2 as _replay_pb2
from stepkeep.v1 import restore_pb2 as _restore_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from stepkeep.v1 import value_pb2 as _value_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkflowState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WORKFLOW_STATE_UNSPECIFIED: _ClassVar[WorkflowState]
    WORKFLOW_STATE_RUNNING: _ClassVar[WorkflowState]
    WORKFLOW_STATE_PENDING: _ClassVar[WorkflowState]
    WORKFLOW_STATE_WAITING: _ClassVar[WorkflowState]
    WORKFLOW_STATE_PARKED: _ClassVar[WorkflowState]
    WORKFLOW_STATE_COMPLETED: _ClassVar[WorkflowState]
    WORKFLOW_STATE_FAILED: _ClassVar[WorkflowState]
    WORKFLOW_STATE_CANCELED: _ClassVar[WorkflowState]

class ParkReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PARK_REASON_UNSPECIFIED: _ClassVar[ParkReason]
    PARK_REASON_UNCERTAIN: _ClassVar[ParkReason]
    PARK_REASON_MISMATCH: _ClassVar[ParkReason]
    PARK_REASON_CRASH_LOOP: _ClassVar[ParkReason]
    PARK_REASON_PAUSED: _ClassVar[ParkReason]
    PARK_REASON_BUDGET: _ClassVar[ParkReason]
    PARK_REASON_UNVERIFIED: _ClassVar[ParkReason]
    PARK_REASON_ENVIRONMENT: _ClassVar[ParkReason]
    PARK_REASON_REWIND: _ClassVar[ParkReason]
    PARK_REASON_RESTORED: _ClassVar[ParkReason]
WORKFLOW_STATE_UNSPECIFIED: WorkflowState
WORKFLOW_STATE_RUNNING: WorkflowState
WORKFLOW_STATE_PENDING: WorkflowState
WORKFLOW_STATE_WAITING: WorkflowState
WORKFLOW_STATE_PARKED: WorkflowState
WORKFLOW_STATE_COMPLETED: WorkflowState
WORKFLOW_STATE_FAILED: WorkflowState
WORKFLOW_STATE_CANCELED: WorkflowState
PARK_REASON_UNSPECIFIED: ParkReason
PARK_REASON_UNCERTAIN: ParkReason
PARK_REASON_MISMATCH: ParkReason
PARK_REASON_CRASH_LOOP: ParkReason
PARK_REASON_PAUSED: ParkReason
PARK_REASON_BUDGET: ParkReason
PARK_REASON_UNVERIFIED: ParkReason
PARK_REASON_ENVIRONMENT: ParkReason
PARK_REASON_REWIND: ParkReason
PARK_REASON_RESTORED: ParkReason

class Park(_message.Message):
    __slots__ = ("reason", "step_id", "message", "unreached_step_id", "asked")
    REASON_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    reason: ParkReason
    step_id: str
    message: str
    unreached_step_id: str
    asked: _step_pb2.Claim
    def __init__(self, reason: _Optional[_Union[ParkReason, str]] = ..., step_id: _Optional[str] = ..., message: _Optional[str] = ..., unreached_step_id: _Optional[str] = ..., asked: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("done", "total", "note")
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    done: int
    total: int
    note: str
    def __init__(self, done: _Optional[int] = ..., total: _Optional[int] = ..., note: _Optional[str] = ...) -> None: ...

class Workflow(_message.Message):
    __slots__ = ("workflow_id", "name", "labels", "state", "park", "pause_requested", "progress", "create_time", "update_time", "sequence", "executions", "crashes", "owner", "steps", "recorded_steps", "uncertain_steps", "waiting_steps", "version", "started_version", "start_time", "no_worker", "parent_workflow_id", "queued_signals", "spent", "budgets", "generation", "checkpoint", "forked_from", "kept_effects", "behind", "extra_effects")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SpentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class BudgetsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PARK_FIELD_NUMBER: _ClassVar[int]
    PAUSE_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    UPDATE_TIME_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EXECUTIONS_FIELD_NUMBER: _ClassVar[int]
    CRASHES_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    RECORDED_STEPS_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_STEPS_FIELD_NUMBER: _ClassVar[int]
    WAITING_STEPS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STARTED_VERSION_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    NO_WORKER_FIELD_NUMBER: _ClassVar[int]
    PARENT_WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    QUEUED_SIGNALS_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    BUDGETS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    FORKED_FROM_FIELD_NUMBER: _ClassVar[int]
    KEPT_EFFECTS_FIELD_NUMBER: _ClassVar[int]
    BEHIND_FIELD_NUMBER: _ClassVar[int]
    EXTRA_EFFECTS_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    name: str
    labels: _containers.ScalarMap[str, str]
    state: WorkflowState
    park: Park
    pause_requested: bool
    progress: Progress
    create_time: _timestamp_pb2.Timestamp
    update_time: _timestamp_pb2.Timestamp
    sequence: int
    executions: int
    crashes: int
    owner: str
    steps: int
    recorded_steps: int
    uncertain_steps: int
    waiting_steps: int
    version: str
    started_version: str
    start_time: _timestamp_pb2.Timestamp
    no_worker: bool
    parent_workflow_id: str
    queued_signals: int
    spent: _containers.ScalarMap[str, float]
    budgets: _containers.ScalarMap[str, float]
    generation: int
    checkpoint: int
    forked_from: str
    kept_effects: int
    behind: bool
    extra_effects: int
    def __init__(self, workflow_id: _Optional[str] = ..., name: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., state: _Optional[_Union[WorkflowState, str]] = ..., park: _Optional[_Union[Park, _Mapping]] = ..., pause_requested: bool = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., update_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., sequence: _Optional[int] = ..., executions: _Optional[int] = ..., crashes: _Optional[int] = ..., owner: _Optional[str] = ..., steps: _Optional[int] = ..., recorded_steps: _Optional[int] = ..., uncertain_steps: _Optional[int] = ..., waiting_steps: _Optional[int] = ..., version: _Optional[str] = ..., started_version: _Optional[str] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., no_worker: bool = ..., parent_workflow_id: _Optional[str] = ..., queued_signals: _Optional[int] = ..., spent: _Optional[_Mapping[str, float]] = ..., budgets: _Optional[_Mapping[str, float]] = ..., generation: _Optional[int] = ..., checkpoint: _Optional[int] = ..., forked_from: _Optional[str] = ..., kept_effects: _Optional[int] = ..., behind: bool = ..., extra_effects: _Optional[int] = ...) -> None: ...

class Seen(_message.Message):
    __slots__ = ("create_time", "sequence")
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    create_time: _timestamp_pb2.Timestamp
    sequence: int
    def __init__(self, create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., sequence: _Optional[int] = ...) -> None: ...

class OpenWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "lease_ttl", "name", "input", "input_hash", "labels", "max_crashes", "resume_failed", "owner", "request_id", "version", "upgrade_from", "budgets", "offered", "changes", "wants_permit")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class BudgetsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_HASH_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MAX_CRASHES_FIELD_NUMBER: _ClassVar[int]
    RESUME_FAILED_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    UPGRADE_FROM_FIELD_NUMBER: _ClassVar[int]
    BUDGETS_FIELD_NUMBER: _ClassVar[int]
    OFFERED_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    WANTS_PERMIT_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    lease_ttl: _duration_pb2.Duration
    name: str
    input: _value_pb2.Value
    input_hash: bytes
    labels: _containers.ScalarMap[str, str]
    max_crashes: int
    resume_failed: bool
    owner: str
    request_id: str
    version: str
    upgrade_from: _containers.RepeatedScalarFieldContainer[str]
    budgets: _containers.ScalarMap[str, float]
    offered: bool
    changes: _replay_pb2.CodeChanges
    wants_permit: bool
    def __init__(self, workflow_id: _Optional[str] = ..., lease_ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., name: _Optional[str] = ..., input: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., input_hash: _Optional[bytes] = ..., labels: _Optional[_Mapping[str, str]] = ..., max_crashes: _Optional[int] = ..., resume_failed: bool = ..., owner: _Optional[str] = ..., request_id: _Optional[str] = ..., version: _Optional[str] = ..., upgrade_from: _Optional[_Iterable[str]] = ..., budgets: _Optional[_Mapping[str, float]] = ..., offered: bool = ..., changes: _Optional[_Union[_replay_pb2.CodeChanges, _Mapping]] = ..., wants_permit: bool = ...) -> None: ...

class OpenWorkflowResponse(_message.Message):
    __slots__ = ("lease", "state", "result", "error", "lease_ttl", "execution", "recorded_steps", "started_version", "input", "replay_sequence", "enclosed_checkpoint", "enclosed_snapshots", "permit")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    RECORDED_STEPS_FIELD_NUMBER: _ClassVar[int]
    STARTED_VERSION_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    REPLAY_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ENCLOSED_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    ENCLOSED_SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    PERMIT_FIELD_NUMBER: _ClassVar[int]
    lease: str
    state: WorkflowState
    result: _value_pb2.Value
    error: _value_pb2.Error
    lease_ttl: _duration_pb2.Duration
    execution: int
    recorded_steps: int
    started_version: str
    input: _value_pb2.Value
    replay_sequence: int
    enclosed_checkpoint: int
    enclosed_snapshots: _containers.RepeatedCompositeFieldContainer[_restore_pb2.Snapshot]
    permit: _step_pb2.Permit
    def __init__(self, lease: _Optional[str] = ..., state: _Optional[_Union[WorkflowState, str]] = ..., result: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., lease_ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., execution: _Optional[int] = ..., recorded_steps: _Optional[int] = ..., started_version: _Optional[str] = ..., input: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., replay_sequence: _Optional[int] = ..., enclosed_checkpoint: _Optional[int] = ..., enclosed_snapshots: _Optional[_Iterable[_Union[_restore_pb2.Snapshot, _Mapping]]] = ..., permit: _Optional[_Union[_step_pb2.Permit, _Mapping]] = ...) -> None: ...

class CloseWorkflowRequest(_message.Message):
    __slots__ = ("lease", "result", "error", "mismatch", "crashed", "suspend", "environment_fault", "failed_step_ids", "unreached_step_ids")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MISMATCH_FIELD_NUMBER: _ClassVar[int]
    CRASHED_FIELD_NUMBER: _ClassVar[int]
    SUSPEND_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FAULT_FIELD_NUMBER: _ClassVar[int]
    FAILED_STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    lease: str
    result: _value_pb2.Value
    error: _value_pb2.Error
    mismatch: Mismatch
    crashed: bool
    suspend: Suspension
    environment_fault: EnvironmentFault
    failed_step_ids: _containers.RepeatedScalarFieldContainer[str]
    unreached_step_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, lease: _Optional[str] = ..., result: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., mismatch: _Optional[_Union[Mismatch, _Mapping]] = ..., crashed: bool = ..., suspend: _Optional[_Union[Suspension, _Mapping]] = ..., environment_fault: _Optional[_Union[EnvironmentFault, _Mapping]] = ..., failed_step_ids: _Optional[_Iterable[str]] = ..., unreached_step_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Suspension(_message.Message):
    __slots__ = ("step_ids",)
    STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    step_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, step_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class EnvironmentFault(_message.Message):
    __slots__ = ("checkpoint", "message")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    message: str
    def __init__(self, checkpoint: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Mismatch(_message.Message):
    __slots__ = ("step_id", "message", "ambiguous")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    AMBIGUOUS_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    message: str
    ambiguous: bool
    def __init__(self, step_id: _Optional[str] = ..., message: _Optional[str] = ..., ambiguous: bool = ...) -> None: ...

class CloseWorkflowResponse(_message.Message):
    __slots__ = ("state",)
    STATE_FIELD_NUMBER: _ClassVar[int]
    state: WorkflowState
    def __init__(self, state: _Optional[_Union[WorkflowState, str]] = ...) -> None: ...

class RenewLeaseRequest(_message.Message):
    __slots__ = ("lease",)
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    def __init__(self, lease: _Optional[str] = ...) -> None: ...

class RenewLeaseResponse(_message.Message):
    __slots__ = ("state",)
    STATE_FIELD_NUMBER: _ClassVar[int]
    state: WorkflowState
    def __init__(self, state: _Optional[_Union[WorkflowState, str]] = ...) -> None: ...

class AwaitWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "until_ended")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    UNTIL_ENDED_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    until_ended: bool
    def __init__(self, workflow_id: _Optional[str] = ..., until_ended: bool = ...) -> None: ...

class AwaitWorkflowResponse(_message.Message):
    __slots__ = ("state", "result", "error")
    STATE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    state: WorkflowState
    result: _value_pb2.Value
    error: _value_pb2.Error
    def __init__(self, state: _Optional[_Union[WorkflowState, str]] = ..., result: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ...) -> None: ...

class ReportProgressRequest(_message.Message):
    __slots__ = ("lease", "progress", "serial")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    lease: str
    progress: Progress
    serial: int
    def __init__(self, lease: _Optional[str] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., serial: _Optional[int] = ...) -> None: ...

class ReportProgressResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
