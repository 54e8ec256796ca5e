from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from stepkeep.v1 import plan_pb2 as _plan_pb2
from stepkeep.v1 import restore_pb2 as _restore_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from stepkeep.v1 import value_pb2 as _value_pb2
from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CheckpointState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CHECKPOINT_STATE_UNSPECIFIED: _ClassVar[CheckpointState]
    CHECKPOINT_STATE_PLANNED: _ClassVar[CheckpointState]
    CHECKPOINT_STATE_CAPTURED: _ClassVar[CheckpointState]
    CHECKPOINT_STATE_VERIFIED: _ClassVar[CheckpointState]
    CHECKPOINT_STATE_REJECTED: _ClassVar[CheckpointState]
    CHECKPOINT_STATE_STALE: _ClassVar[CheckpointState]
CHECKPOINT_STATE_UNSPECIFIED: CheckpointState
CHECKPOINT_STATE_PLANNED: CheckpointState
CHECKPOINT_STATE_CAPTURED: CheckpointState
CHECKPOINT_STATE_VERIFIED: CheckpointState
CHECKPOINT_STATE_REJECTED: CheckpointState
CHECKPOINT_STATE_STALE: CheckpointState

class Checkpoint(_message.Message):
    __slots__ = ("number", "name", "step_id", "type", "state", "last_completed_step", "version", "create_time", "stale_time", "evidence", "missing_evidence", "required", "audited_by", "audit_reason", "snapshots", "size", "rewinds", "set_aside", "turn", "damage", "sequence")
    class EvidenceEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LAST_COMPLETED_STEP_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    STALE_TIME_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    MISSING_EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_FIELD_NUMBER: _ClassVar[int]
    AUDITED_BY_FIELD_NUMBER: _ClassVar[int]
    AUDIT_REASON_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    REWINDS_FIELD_NUMBER: _ClassVar[int]
    SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    DAMAGE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    number: int
    name: str
    step_id: str
    type: _plan_pb2.CheckpointType
    state: CheckpointState
    last_completed_step: str
    version: str
    create_time: _timestamp_pb2.Timestamp
    stale_time: _timestamp_pb2.Timestamp
    evidence: _containers.ScalarMap[str, str]
    missing_evidence: _containers.RepeatedScalarFieldContainer[str]
    required: bool
    audited_by: str
    audit_reason: str
    snapshots: _containers.RepeatedCompositeFieldContainer[_restore_pb2.Snapshot]
    size: int
    rewinds: int
    set_aside: bool
    turn: Turn
    damage: str
    sequence: int
    def __init__(self, number: _Optional[int] = ..., name: _Optional[str] = ..., step_id: _Optional[str] = ..., type: _Optional[_Union[_plan_pb2.CheckpointType, str]] = ..., state: _Optional[_Union[CheckpointState, str]] = ..., last_completed_step: _Optional[str] = ..., version: _Optional[str] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., stale_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., evidence: _Optional[_Mapping[str, str]] = ..., missing_evidence: _Optional[_Iterable[str]] = ..., required: bool = ..., audited_by: _Optional[str] = ..., audit_reason: _Optional[str] = ..., snapshots: _Optional[_Iterable[_Union[_restore_pb2.Snapshot, _Mapping]]] = ..., size: _Optional[int] = ..., rewinds: _Optional[int] = ..., set_aside: bool = ..., turn: _Optional[_Union[Turn, _Mapping]] = ..., damage: _Optional[str] = ..., sequence: _Optional[int] = ...) -> None: ...

class Turn(_message.Message):
    __slots__ = ("loop_id", "number", "last")
    LOOP_ID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    loop_id: str
    number: int
    last: bool
    def __init__(self, loop_id: _Optional[str] = ..., number: _Optional[int] = ..., last: bool = ...) -> None: ...

class SaveCheckpointRequest(_message.Message):
    __slots__ = ("lease", "workflow_id", "step_id", "parent_step_id", "name", "state", "last_completed_step", "version", "evidence", "valid_for", "snapshots", "since_sequence", "turn", "peek", "if_newest", "complete", "request_id", "audited", "if_request_ids", "follower")
    class EvidenceEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class IfRequestIdsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LEASE_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LAST_COMPLETED_STEP_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    VALID_FOR_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    SINCE_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    IF_NEWEST_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    AUDITED_FIELD_NUMBER: _ClassVar[int]
    IF_REQUEST_IDS_FIELD_NUMBER: _ClassVar[int]
    FOLLOWER_FIELD_NUMBER: _ClassVar[int]
    lease: str
    workflow_id: str
    step_id: str
    parent_step_id: str
    name: str
    state: _value_pb2.Value
    last_completed_step: str
    version: str
    evidence: _containers.ScalarMap[str, str]
    valid_for: _duration_pb2.Duration
    snapshots: _containers.RepeatedCompositeFieldContainer[_restore_pb2.Snapshot]
    since_sequence: int
    turn: Turn
    peek: bool
    if_newest: int
    complete: bool
    request_id: str
    audited: bool
    if_request_ids: _containers.ScalarMap[str, str]
    follower: Follower
    def __init__(self, lease: _Optional[str] = ..., workflow_id: _Optional[str] = ..., step_id: _Optional[str] = ..., parent_step_id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., last_completed_step: _Optional[str] = ..., version: _Optional[str] = ..., evidence: _Optional[_Mapping[str, str]] = ..., valid_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., snapshots: _Optional[_Iterable[_Union[_restore_pb2.Snapshot, _Mapping]]] = ..., since_sequence: _Optional[int] = ..., turn: _Optional[_Union[Turn, _Mapping]] = ..., peek: bool = ..., if_newest: _Optional[int] = ..., complete: bool = ..., request_id: _Optional[str] = ..., audited: bool = ..., if_request_ids: _Optional[_Mapping[str, str]] = ..., follower: _Optional[_Union[Follower, _Mapping]] = ...) -> None: ...

class Follower(_message.Message):
    __slots__ = ("name", "state")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: _value_pb2.Value
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[_value_pb2.Value, _Mapping]] = ...) -> None: ...

class SaveCheckpointResponse(_message.Message):
    __slots__ = ("checkpoint", "notes", "restore", "resumed_from", "sequence", "bases", "request_id")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    RESUMED_FROM_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BASES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    checkpoint: Checkpoint
    notes: _containers.RepeatedScalarFieldContainer[str]
    restore: _restore_pb2.Restore
    resumed_from: bool
    sequence: int
    bases: _containers.RepeatedCompositeFieldContainer[_restore_pb2.Snapshot]
    request_id: str
    def __init__(self, checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ..., restore: _Optional[_Union[_restore_pb2.Restore, _Mapping]] = ..., resumed_from: bool = ..., sequence: _Optional[int] = ..., bases: _Optional[_Iterable[_Union[_restore_pb2.Snapshot, _Mapping]]] = ..., request_id: _Optional[str] = ...) -> None: ...

class LoadCheckpointRequest(_message.Message):
    __slots__ = ("workflow_id", "checkpoint", "loop_id", "if_request_ids", "state_as_blob")
    class IfRequestIdsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    LOOP_ID_FIELD_NUMBER: _ClassVar[int]
    IF_REQUEST_IDS_FIELD_NUMBER: _ClassVar[int]
    STATE_AS_BLOB_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    checkpoint: str
    loop_id: str
    if_request_ids: _containers.ScalarMap[str, str]
    state_as_blob: bool
    def __init__(self, workflow_id: _Optional[str] = ..., checkpoint: _Optional[str] = ..., loop_id: _Optional[str] = ..., if_request_ids: _Optional[_Mapping[str, str]] = ..., state_as_blob: bool = ...) -> None: ...

class LoadCheckpointResponse(_message.Message):
    __slots__ = ("checkpoint", "state", "skipped", "uncertain_steps", "notes", "resumed_from", "request_id")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_STEPS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    RESUMED_FROM_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    checkpoint: Checkpoint
    state: _value_pb2.Value
    skipped: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    uncertain_steps: _containers.RepeatedCompositeFieldContainer[_step_pb2.Step]
    notes: _containers.RepeatedScalarFieldContainer[str]
    resumed_from: Checkpoint
    request_id: str
    def __init__(self, checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., state: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., skipped: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ..., uncertain_steps: _Optional[_Iterable[_Union[_step_pb2.Step, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ..., resumed_from: _Optional[_Union[Checkpoint, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class ListCheckpointsRequest(_message.Message):
    __slots__ = ("workflow_id", "name_prefix", "include_set_aside", "page_size", "page_token")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_PREFIX_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    name_prefix: str
    include_set_aside: bool
    page_size: int
    page_token: str
    def __init__(self, workflow_id: _Optional[str] = ..., name_prefix: _Optional[str] = ..., include_set_aside: bool = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListCheckpointsResponse(_message.Message):
    __slots__ = ("checkpoints", "next_page_token")
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    checkpoints: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    next_page_token: str
    def __init__(self, checkpoints: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class AuditCheckpointRequest(_message.Message):
    __slots__ = ("workflow_id", "checkpoint", "finding", "audited_by", "request_id")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    AUDITED_BY_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    checkpoint: str
    finding: _plan_pb2.Finding
    audited_by: str
    request_id: str
    def __init__(self, workflow_id: _Optional[str] = ..., checkpoint: _Optional[str] = ..., finding: _Optional[_Union[_plan_pb2.Finding, _Mapping]] = ..., audited_by: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class AuditCheckpointResponse(_message.Message):
    __slots__ = ("checkpoint", "workflow")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    checkpoint: Checkpoint
    workflow: _workflow_pb2.Workflow
    def __init__(self, checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ...) -> None: ...
