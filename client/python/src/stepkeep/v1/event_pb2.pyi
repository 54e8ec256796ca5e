from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from stepkeep.v1 import approval_pb2 as _approval_pb2
from stepkeep.v1 import checkpoint_event_pb2 as _checkpoint_event_pb2
from stepkeep.v1 import extra_effect_pb2 as _extra_effect_pb2
from stepkeep.v1 import memory_event_pb2 as _memory_event_pb2
from stepkeep.v1 import plan_pb2 as _plan_pb2
from stepkeep.v1 import replay_pb2 as _replay_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PayloadKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PAYLOAD_KIND_UNSPECIFIED: _ClassVar[PayloadKind]
    PAYLOAD_KIND_JSON: _ClassVar[PayloadKind]
    PAYLOAD_KIND_DATA: _ClassVar[PayloadKind]
    PAYLOAD_KIND_ERROR: _ClassVar[PayloadKind]

class CloseCause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CLOSE_CAUSE_UNSPECIFIED: _ClassVar[CloseCause]
    CLOSE_CAUSE_RELEASED: _ClassVar[CloseCause]
    CLOSE_CAUSE_CRASHED: _ClassVar[CloseCause]
    CLOSE_CAUSE_DISCONNECTED: _ClassVar[CloseCause]
    CLOSE_CAUSE_EXPIRED: _ClassVar[CloseCause]
    CLOSE_CAUSE_SUSPENDED: _ClassVar[CloseCause]
    CLOSE_CAUSE_REWOUND: _ClassVar[CloseCause]

class Resolution(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RESOLUTION_UNSPECIFIED: _ClassVar[Resolution]
    RESOLUTION_DONE: _ClassVar[Resolution]
    RESOLUTION_RETRY: _ClassVar[Resolution]
    RESOLUTION_FAILED: _ClassVar[Resolution]
    RESOLUTION_NOT_DONE: _ClassVar[Resolution]
    RESOLUTION_UNCERTAIN: _ClassVar[Resolution]
    RESOLUTION_BOUND: _ClassVar[Resolution]
PAYLOAD_KIND_UNSPECIFIED: PayloadKind
PAYLOAD_KIND_JSON: PayloadKind
PAYLOAD_KIND_DATA: PayloadKind
PAYLOAD_KIND_ERROR: PayloadKind
CLOSE_CAUSE_UNSPECIFIED: CloseCause
CLOSE_CAUSE_RELEASED: CloseCause
CLOSE_CAUSE_CRASHED: CloseCause
CLOSE_CAUSE_DISCONNECTED: CloseCause
CLOSE_CAUSE_EXPIRED: CloseCause
CLOSE_CAUSE_SUSPENDED: CloseCause
CLOSE_CAUSE_REWOUND: CloseCause
RESOLUTION_UNSPECIFIED: Resolution
RESOLUTION_DONE: Resolution
RESOLUTION_RETRY: Resolution
RESOLUTION_FAILED: Resolution
RESOLUTION_NOT_DONE: Resolution
RESOLUTION_UNCERTAIN: Resolution
RESOLUTION_BOUND: Resolution

class Event(_message.Message):
    __slots__ = ("sequence", "time", "actor", "version", "hash", "change", "payload_sha256", "payload_size", "payload_kind")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SHA256_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_KIND_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    time: _timestamp_pb2.Timestamp
    actor: str
    version: str
    hash: bytes
    change: Change
    payload_sha256: bytes
    payload_size: int
    payload_kind: PayloadKind
    def __init__(self, sequence: _Optional[int] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., actor: _Optional[str] = ..., version: _Optional[str] = ..., hash: _Optional[bytes] = ..., change: _Optional[_Union[Change, _Mapping]] = ..., payload_sha256: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., payload_kind: _Optional[_Union[PayloadKind, str]] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("workflow_created", "execution_opened", "execution_closed", "execution_reattached", "step_began", "step_finished", "step_interrupted", "step_resolved", "late_outcome", "progress", "pause_requested", "workflow_parked", "workflow_resumed", "workflow_ended", "workflow_due", "step_waiting", "step_due", "wait_withdrawn", "signal_sent", "approval_settled", "child_changed", "spent", "budget_set", "errand_queued", "errand_tried", "checkpoint_saved", "snapshot_taken", "evidence_given", "checkpoint_audited", "plan_declared", "steps_set_aside", "effect_kept", "effect_met", "note_left", "rewound", "restore_opened", "environment_restored", "fork_copied", "write_staged", "memory_written", "governance_set", "effect_dropped", "backup_restored", "cut_off_set", "step_matched", "effect_acknowledged", "serial", "value_hints")
    WORKFLOW_CREATED_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_OPENED_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_CLOSED_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_REATTACHED_FIELD_NUMBER: _ClassVar[int]
    STEP_BEGAN_FIELD_NUMBER: _ClassVar[int]
    STEP_FINISHED_FIELD_NUMBER: _ClassVar[int]
    STEP_INTERRUPTED_FIELD_NUMBER: _ClassVar[int]
    STEP_RESOLVED_FIELD_NUMBER: _ClassVar[int]
    LATE_OUTCOME_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    PAUSE_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_PARKED_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_RESUMED_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_ENDED_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_DUE_FIELD_NUMBER: _ClassVar[int]
    STEP_WAITING_FIELD_NUMBER: _ClassVar[int]
    STEP_DUE_FIELD_NUMBER: _ClassVar[int]
    WAIT_WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_SENT_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_SETTLED_FIELD_NUMBER: _ClassVar[int]
    CHILD_CHANGED_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    BUDGET_SET_FIELD_NUMBER: _ClassVar[int]
    ERRAND_QUEUED_FIELD_NUMBER: _ClassVar[int]
    ERRAND_TRIED_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_SAVED_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_TAKEN_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_GIVEN_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_AUDITED_FIELD_NUMBER: _ClassVar[int]
    PLAN_DECLARED_FIELD_NUMBER: _ClassVar[int]
    STEPS_SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    EFFECT_KEPT_FIELD_NUMBER: _ClassVar[int]
    EFFECT_MET_FIELD_NUMBER: _ClassVar[int]
    NOTE_LEFT_FIELD_NUMBER: _ClassVar[int]
    REWOUND_FIELD_NUMBER: _ClassVar[int]
    RESTORE_OPENED_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_RESTORED_FIELD_NUMBER: _ClassVar[int]
    FORK_COPIED_FIELD_NUMBER: _ClassVar[int]
    WRITE_STAGED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_WRITTEN_FIELD_NUMBER: _ClassVar[int]
    GOVERNANCE_SET_FIELD_NUMBER: _ClassVar[int]
    EFFECT_DROPPED_FIELD_NUMBER: _ClassVar[int]
    BACKUP_RESTORED_FIELD_NUMBER: _ClassVar[int]
    CUT_OFF_SET_FIELD_NUMBER: _ClassVar[int]
    STEP_MATCHED_FIELD_NUMBER: _ClassVar[int]
    EFFECT_ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    VALUE_HINTS_FIELD_NUMBER: _ClassVar[int]
    workflow_created: WorkflowCreated
    execution_opened: ExecutionOpened
    execution_closed: ExecutionClosed
    execution_reattached: ExecutionReattached
    step_began: StepBegan
    step_finished: StepFinished
    step_interrupted: StepInterrupted
    step_resolved: StepResolved
    late_outcome: LateOutcome
    progress: _workflow_pb2.Progress
    pause_requested: PauseRequested
    workflow_parked: _workflow_pb2.Park
    workflow_resumed: WorkflowResumed
    workflow_ended: WorkflowEnded
    workflow_due: WorkflowDue
    step_waiting: StepWaiting
    step_due: StepDue
    wait_withdrawn: WaitWithdrawn
    signal_sent: SignalSent
    approval_settled: ApprovalSettled
    child_changed: ChildChanged
    spent: Spent
    budget_set: BudgetSet
    errand_queued: Errand
    errand_tried: ErrandTried
    checkpoint_saved: _checkpoint_event_pb2.CheckpointSaved
    snapshot_taken: _checkpoint_event_pb2.SnapshotTaken
    evidence_given: _checkpoint_event_pb2.EvidenceGiven
    checkpoint_audited: _checkpoint_event_pb2.CheckpointAudited
    plan_declared: _plan_pb2.Plan
    steps_set_aside: _checkpoint_event_pb2.StepsSetAside
    effect_kept: _checkpoint_event_pb2.EffectKept
    effect_met: _checkpoint_event_pb2.EffectMet
    note_left: _checkpoint_event_pb2.NoteLeft
    rewound: _checkpoint_event_pb2.Rewound
    restore_opened: _checkpoint_event_pb2.RestoreOpened
    environment_restored: _checkpoint_event_pb2.EnvironmentRestored
    fork_copied: _checkpoint_event_pb2.ForkCopied
    write_staged: _memory_event_pb2.WriteStaged
    memory_written: _memory_event_pb2.MemoryWritten
    governance_set: _memory_event_pb2.GovernanceSet
    effect_dropped: _checkpoint_event_pb2.EffectDropped
    backup_restored: BackupRestored
    cut_off_set: CutOffSet
    step_matched: StepMatched
    effect_acknowledged: _extra_effect_pb2.EffectAcknowledged
    serial: int
    value_hints: bytes
    def __init__(self, workflow_created: _Optional[_Union[WorkflowCreated, _Mapping]] = ..., execution_opened: _Optional[_Union[ExecutionOpened, _Mapping]] = ..., execution_closed: _Optional[_Union[ExecutionClosed, _Mapping]] = ..., execution_reattached: _Optional[_Union[ExecutionReattached, _Mapping]] = ..., step_began: _Optional[_Union[StepBegan, _Mapping]] = ..., step_finished: _Optional[_Union[StepFinished, _Mapping]] = ..., step_interrupted: _Optional[_Union[StepInterrupted, _Mapping]] = ..., step_resolved: _Optional[_Union[StepResolved, _Mapping]] = ..., late_outcome: _Optional[_Union[LateOutcome, _Mapping]] = ..., progress: _Optional[_Union[_workflow_pb2.Progress, _Mapping]] = ..., pause_requested: _Optional[_Union[PauseRequested, _Mapping]] = ..., workflow_parked: _Optional[_Union[_workflow_pb2.Park, _Mapping]] = ..., workflow_resumed: _Optional[_Union[WorkflowResumed, _Mapping]] = ..., workflow_ended: _Optional[_Union[WorkflowEnded, _Mapping]] = ..., workflow_due: _Optional[_Union[WorkflowDue, _Mapping]] = ..., step_waiting: _Optional[_Union[StepWaiting, _Mapping]] = ..., step_due: _Optional[_Union[StepDue, _Mapping]] = ..., wait_withdrawn: _Optional[_Union[WaitWithdrawn, _Mapping]] = ..., signal_sent: _Optional[_Union[SignalSent, _Mapping]] = ..., approval_settled: _Optional[_Union[ApprovalSettled, _Mapping]] = ..., child_changed: _Optional[_Union[ChildChanged, _Mapping]] = ..., spent: _Optional[_Union[Spent, _Mapping]] = ..., budget_set: _Optional[_Union[BudgetSet, _Mapping]] = ..., errand_queued: _Optional[_Union[Errand, _Mapping]] = ..., errand_tried: _Optional[_Union[ErrandTried, _Mapping]] = ..., checkpoint_saved: _Optional[_Union[_checkpoint_event_pb2.CheckpointSaved, _Mapping]] = ..., snapshot_taken: _Optional[_Union[_checkpoint_event_pb2.SnapshotTaken, _Mapping]] = ..., evidence_given: _Optional[_Union[_checkpoint_event_pb2.EvidenceGiven, _Mapping]] = ..., checkpoint_audited: _Optional[_Union[_checkpoint_event_pb2.CheckpointAudited, _Mapping]] = ..., plan_declared: _Optional[_Union[_plan_pb2.Plan, _Mapping]] = ..., steps_set_aside: _Optional[_Union[_checkpoint_event_pb2.StepsSetAside, _Mapping]] = ..., effect_kept: _Optional[_Union[_checkpoint_event_pb2.EffectKept, _Mapping]] = ..., effect_met: _Optional[_Union[_checkpoint_event_pb2.EffectMet, _Mapping]] = ..., note_left: _Optional[_Union[_checkpoint_event_pb2.NoteLeft, _Mapping]] = ..., rewound: _Optional[_Union[_checkpoint_event_pb2.Rewound, _Mapping]] = ..., restore_opened: _Optional[_Union[_checkpoint_event_pb2.RestoreOpened, _Mapping]] = ..., environment_restored: _Optional[_Union[_checkpoint_event_pb2.EnvironmentRestored, _Mapping]] = ..., fork_copied: _Optional[_Union[_checkpoint_event_pb2.ForkCopied, _Mapping]] = ..., write_staged: _Optional[_Union[_memory_event_pb2.WriteStaged, _Mapping]] = ..., memory_written: _Optional[_Union[_memory_event_pb2.MemoryWritten, _Mapping]] = ..., governance_set: _Optional[_Union[_memory_event_pb2.GovernanceSet, _Mapping]] = ..., effect_dropped: _Optional[_Union[_checkpoint_event_pb2.EffectDropped, _Mapping]] = ..., backup_restored: _Optional[_Union[BackupRestored, _Mapping]] = ..., cut_off_set: _Optional[_Union[CutOffSet, _Mapping]] = ..., step_matched: _Optional[_Union[StepMatched, _Mapping]] = ..., effect_acknowledged: _Optional[_Union[_extra_effect_pb2.EffectAcknowledged, _Mapping]] = ..., serial: _Optional[int] = ..., value_hints: _Optional[bytes] = ...) -> None: ...

class WorkflowCreated(_message.Message):
    __slots__ = ("name", "labels", "input_hash", "incarnation", "version", "start_time", "parent", "origin", "holds_write", "request_digest")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    INPUT_HASH_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    HOLDS_WRITE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_DIGEST_FIELD_NUMBER: _ClassVar[int]
    name: str
    labels: _containers.ScalarMap[str, str]
    input_hash: bytes
    incarnation: bytes
    version: str
    start_time: _timestamp_pb2.Timestamp
    parent: Parent
    origin: _checkpoint_event_pb2.Origin
    holds_write: bool
    request_digest: bytes
    def __init__(self, name: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., input_hash: _Optional[bytes] = ..., incarnation: _Optional[bytes] = ..., version: _Optional[str] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., parent: _Optional[_Union[Parent, _Mapping]] = ..., origin: _Optional[_Union[_checkpoint_event_pb2.Origin, _Mapping]] = ..., holds_write: bool = ..., request_digest: _Optional[bytes] = ...) -> None: ...

class ExecutionOpened(_message.Message):
    __slots__ = ("execution", "owner", "lease_ttl", "max_crashes", "local", "lease_sha256", "lease_salt", "version", "request_digest", "changes", "gave_permit")
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    MAX_CRASHES_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    LEASE_SHA256_FIELD_NUMBER: _ClassVar[int]
    LEASE_SALT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_DIGEST_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    GAVE_PERMIT_FIELD_NUMBER: _ClassVar[int]
    execution: int
    owner: str
    lease_ttl: _duration_pb2.Duration
    max_crashes: int
    local: bool
    lease_sha256: bytes
    lease_salt: bytes
    version: str
    request_digest: bytes
    changes: _replay_pb2.CodeChanges
    gave_permit: bool
    def __init__(self, execution: _Optional[int] = ..., owner: _Optional[str] = ..., lease_ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_crashes: _Optional[int] = ..., local: bool = ..., lease_sha256: _Optional[bytes] = ..., lease_salt: _Optional[bytes] = ..., version: _Optional[str] = ..., request_digest: _Optional[bytes] = ..., changes: _Optional[_Union[_replay_pb2.CodeChanges, _Mapping]] = ..., gave_permit: bool = ...) -> None: ...

class ExecutionClosed(_message.Message):
    __slots__ = ("cause", "crash")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    CRASH_FIELD_NUMBER: _ClassVar[int]
    cause: CloseCause
    crash: bool
    def __init__(self, cause: _Optional[_Union[CloseCause, str]] = ..., crash: bool = ...) -> None: ...

class ExecutionReattached(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StepBegan(_message.Message):
    __slots__ = ("claim", "due_time", "request_id")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    DUE_TIME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    claim: _step_pb2.Claim
    due_time: _timestamp_pb2.Timestamp
    request_id: str
    def __init__(self, claim: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., due_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class StepFinished(_message.Message):
    __slots__ = ("claim", "not_done", "retry_time", "reconciled", "signal_sequence", "race", "took_nanos", "copied_signal", "unbound", "cut_off", "gave_permit")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    NOT_DONE_FIELD_NUMBER: _ClassVar[int]
    RETRY_TIME_FIELD_NUMBER: _ClassVar[int]
    RECONCILED_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    RACE_FIELD_NUMBER: _ClassVar[int]
    TOOK_NANOS_FIELD_NUMBER: _ClassVar[int]
    COPIED_SIGNAL_FIELD_NUMBER: _ClassVar[int]
    UNBOUND_FIELD_NUMBER: _ClassVar[int]
    CUT_OFF_FIELD_NUMBER: _ClassVar[int]
    GAVE_PERMIT_FIELD_NUMBER: _ClassVar[int]
    claim: _step_pb2.Claim
    not_done: bool
    retry_time: _timestamp_pb2.Timestamp
    reconciled: bool
    signal_sequence: int
    race: bool
    took_nanos: int
    copied_signal: str
    unbound: bool
    cut_off: bool
    gave_permit: bool
    def __init__(self, claim: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., not_done: bool = ..., retry_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., reconciled: bool = ..., signal_sequence: _Optional[int] = ..., race: bool = ..., took_nanos: _Optional[int] = ..., copied_signal: _Optional[str] = ..., unbound: bool = ..., cut_off: bool = ..., gave_permit: bool = ...) -> None: ...

class StepInterrupted(_message.Message):
    __slots__ = ("step_id", "attempt", "uncertain", "crash", "not_done")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_FIELD_NUMBER: _ClassVar[int]
    CRASH_FIELD_NUMBER: _ClassVar[int]
    NOT_DONE_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    attempt: int
    uncertain: bool
    crash: bool
    not_done: bool
    def __init__(self, step_id: _Optional[str] = ..., attempt: _Optional[int] = ..., uncertain: bool = ..., crash: bool = ..., not_done: bool = ...) -> None: ...

class StepResolved(_message.Message):
    __slots__ = ("step_id", "resolution", "note", "request_id", "claim")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    RESOLUTION_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    resolution: Resolution
    note: str
    request_id: str
    claim: _step_pb2.Claim
    def __init__(self, step_id: _Optional[str] = ..., resolution: _Optional[_Union[Resolution, str]] = ..., note: _Optional[str] = ..., request_id: _Optional[str] = ..., claim: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ...) -> None: ...

class StepMatched(_message.Message):
    __slots__ = ("step_id", "answers", "added", "removed", "kept", "redone", "note", "request_id", "request_step_id")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    REDONE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    answers: _step_pb2.Claim
    added: _step_pb2.Claim
    removed: bool
    kept: bool
    redone: bool
    note: str
    request_id: str
    request_step_id: str
    def __init__(self, step_id: _Optional[str] = ..., answers: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., added: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., removed: bool = ..., kept: bool = ..., redone: bool = ..., note: _Optional[str] = ..., request_id: _Optional[str] = ..., request_step_id: _Optional[str] = ...) -> None: ...

class CutOffSet(_message.Message):
    __slots__ = ("step_id", "time")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    time: _timestamp_pb2.Timestamp
    def __init__(self, step_id: _Optional[str] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class LateOutcome(_message.Message):
    __slots__ = ("step_id", "attempt", "generation", "extra_effect")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    EXTRA_EFFECT_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    attempt: int
    generation: int
    extra_effect: bool
    def __init__(self, step_id: _Optional[str] = ..., attempt: _Optional[int] = ..., generation: _Optional[int] = ..., extra_effect: bool = ...) -> None: ...

class PauseRequested(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WorkflowResumed(_message.Message):
    __slots__ = ("request_id", "excused", "caught_up")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    EXCUSED_FIELD_NUMBER: _ClassVar[int]
    CAUGHT_UP_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    excused: bool
    caught_up: bool
    def __init__(self, request_id: _Optional[str] = ..., excused: bool = ..., caught_up: bool = ...) -> None: ...

class WorkflowEnded(_message.Message):
    __slots__ = ("state", "failed_step_ids")
    STATE_FIELD_NUMBER: _ClassVar[int]
    FAILED_STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    state: _workflow_pb2.WorkflowState
    failed_step_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, state: _Optional[_Union[_workflow_pb2.WorkflowState, str]] = ..., failed_step_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Parent(_message.Message):
    __slots__ = ("workflow_id", "incarnation", "step_id", "generation")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    incarnation: bytes
    step_id: str
    generation: int
    def __init__(self, workflow_id: _Optional[str] = ..., incarnation: _Optional[bytes] = ..., step_id: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class WorkflowDue(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StepWaiting(_message.Message):
    __slots__ = ("claim", "due_time", "signal", "approval", "start_child", "await_child")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    DUE_TIME_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_FIELD_NUMBER: _ClassVar[int]
    START_CHILD_FIELD_NUMBER: _ClassVar[int]
    AWAIT_CHILD_FIELD_NUMBER: _ClassVar[int]
    claim: _step_pb2.Claim
    due_time: _timestamp_pb2.Timestamp
    signal: str
    approval: ApprovalOpened
    start_child: ChildRequested
    await_child: str
    def __init__(self, claim: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., due_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., signal: _Optional[str] = ..., approval: _Optional[_Union[ApprovalOpened, _Mapping]] = ..., start_child: _Optional[_Union[ChildRequested, _Mapping]] = ..., await_child: _Optional[str] = ...) -> None: ...

class ApprovalOpened(_message.Message):
    __slots__ = ("approval_id", "kind", "valid_for", "schema_json")
    APPROVAL_ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    VALID_FOR_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    approval_id: str
    kind: _approval_pb2.ApprovalKind
    valid_for: _duration_pb2.Duration
    schema_json: str
    def __init__(self, approval_id: _Optional[str] = ..., kind: _Optional[_Union[_approval_pb2.ApprovalKind, str]] = ..., valid_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., schema_json: _Optional[str] = ...) -> None: ...

class ChildRequested(_message.Message):
    __slots__ = ("workflow_id", "name", "detached", "labels", "version", "budgets")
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
    NAME_FIELD_NUMBER: _ClassVar[int]
    DETACHED_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BUDGETS_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    name: str
    detached: bool
    labels: _containers.ScalarMap[str, str]
    version: str
    budgets: _containers.ScalarMap[str, float]
    def __init__(self, workflow_id: _Optional[str] = ..., name: _Optional[str] = ..., detached: bool = ..., labels: _Optional[_Mapping[str, str]] = ..., version: _Optional[str] = ..., budgets: _Optional[_Mapping[str, float]] = ...) -> None: ...

class StepDue(_message.Message):
    __slots__ = ("step_id",)
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    def __init__(self, step_id: _Optional[str] = ...) -> None: ...

class WaitWithdrawn(_message.Message):
    __slots__ = ("step_id",)
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    def __init__(self, step_id: _Optional[str] = ...) -> None: ...

class SignalSent(_message.Message):
    __slots__ = ("signal", "dedup_id")
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    DEDUP_ID_FIELD_NUMBER: _ClassVar[int]
    signal: str
    dedup_id: str
    def __init__(self, signal: _Optional[str] = ..., dedup_id: _Optional[str] = ...) -> None: ...

class ApprovalSettled(_message.Message):
    __slots__ = ("approval_id", "state", "decided_by", "reason")
    APPROVAL_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DECIDED_BY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    approval_id: str
    state: _approval_pb2.ApprovalState
    decided_by: str
    reason: str
    def __init__(self, approval_id: _Optional[str] = ..., state: _Optional[_Union[_approval_pb2.ApprovalState, str]] = ..., decided_by: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class ChildChanged(_message.Message):
    __slots__ = ("workflow_id", "child_sequence", "state")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    CHILD_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    child_sequence: int
    state: _workflow_pb2.WorkflowState
    def __init__(self, workflow_id: _Optional[str] = ..., child_sequence: _Optional[int] = ..., state: _Optional[_Union[_workflow_pb2.WorkflowState, str]] = ...) -> None: ...

class Spent(_message.Message):
    __slots__ = ("step_id", "unit", "amount", "request_id")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    unit: str
    amount: float
    request_id: str
    def __init__(self, step_id: _Optional[str] = ..., unit: _Optional[str] = ..., amount: _Optional[float] = ..., request_id: _Optional[str] = ...) -> None: ...

class BudgetSet(_message.Message):
    __slots__ = ("unit", "limit")
    UNIT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    unit: str
    limit: float
    def __init__(self, unit: _Optional[str] = ..., limit: _Optional[float] = ...) -> None: ...

class Errand(_message.Message):
    __slots__ = ("start_child", "cancel_child", "tell_parent", "notify")
    START_CHILD_FIELD_NUMBER: _ClassVar[int]
    CANCEL_CHILD_FIELD_NUMBER: _ClassVar[int]
    TELL_PARENT_FIELD_NUMBER: _ClassVar[int]
    NOTIFY_FIELD_NUMBER: _ClassVar[int]
    start_child: int
    cancel_child: str
    tell_parent: bool
    notify: int
    def __init__(self, start_child: _Optional[int] = ..., cancel_child: _Optional[str] = ..., tell_parent: bool = ..., notify: _Optional[int] = ...) -> None: ...

class ErrandTried(_message.Message):
    __slots__ = ("errand_sequence", "failure", "retry_time")
    ERRAND_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    RETRY_TIME_FIELD_NUMBER: _ClassVar[int]
    errand_sequence: int
    failure: str
    retry_time: _timestamp_pb2.Timestamp
    def __init__(self, errand_sequence: _Optional[int] = ..., failure: _Optional[str] = ..., retry_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class BackupRestored(_message.Message):
    __slots__ = ("new_keys",)
    NEW_KEYS_FIELD_NUMBER: _ClassVar[int]
    new_keys: bool
    def __init__(self, new_keys: bool = ...) -> None: ...
