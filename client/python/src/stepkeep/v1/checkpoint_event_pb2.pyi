from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from stepkeep.v1 import approval_pb2 as _approval_pb2
from stepkeep.v1 import checkpoint_pb2 as _checkpoint_pb2
from stepkeep.v1 import restore_pb2 as _restore_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CheckpointSaved(_message.Message):
    __slots__ = ("claim", "checkpoint", "name", "last_completed_step", "version", "valid_for", "fingerprint", "turn", "request_id", "create_time", "audited")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LAST_COMPLETED_STEP_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VALID_FOR_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    AUDITED_FIELD_NUMBER: _ClassVar[int]
    claim: _step_pb2.Claim
    checkpoint: int
    name: str
    last_completed_step: str
    version: str
    valid_for: _duration_pb2.Duration
    fingerprint: str
    turn: _checkpoint_pb2.Turn
    request_id: str
    create_time: _timestamp_pb2.Timestamp
    audited: bool
    def __init__(self, claim: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., checkpoint: _Optional[int] = ..., name: _Optional[str] = ..., last_completed_step: _Optional[str] = ..., version: _Optional[str] = ..., valid_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., fingerprint: _Optional[str] = ..., turn: _Optional[_Union[_checkpoint_pb2.Turn, _Mapping]] = ..., request_id: _Optional[str] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., audited: bool = ...) -> None: ...

class SnapshotTaken(_message.Message):
    __slots__ = ("environment", "directory", "checkpoint", "restore")
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    environment: str
    directory: bytes
    checkpoint: int
    restore: int
    def __init__(self, environment: _Optional[str] = ..., directory: _Optional[bytes] = ..., checkpoint: _Optional[int] = ..., restore: _Optional[int] = ...) -> None: ...

class EvidenceGiven(_message.Message):
    __slots__ = ("checkpoint", "keys")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, checkpoint: _Optional[int] = ..., keys: _Optional[_Iterable[str]] = ...) -> None: ...

class CheckpointAudited(_message.Message):
    __slots__ = ("checkpoint", "passed", "audited_by", "keys", "fingerprint", "audit_time", "request_id", "step_id")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    PASSED_FIELD_NUMBER: _ClassVar[int]
    AUDITED_BY_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    AUDIT_TIME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    passed: bool
    audited_by: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    fingerprint: str
    audit_time: _timestamp_pb2.Timestamp
    request_id: str
    step_id: str
    def __init__(self, checkpoint: _Optional[int] = ..., passed: bool = ..., audited_by: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., fingerprint: _Optional[str] = ..., audit_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., request_id: _Optional[str] = ..., step_id: _Optional[str] = ...) -> None: ...

class StepsSetAside(_message.Message):
    __slots__ = ("step_ids", "approval_ids", "signals_stay")
    STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_IDS_FIELD_NUMBER: _ClassVar[int]
    SIGNALS_STAY_FIELD_NUMBER: _ClassVar[int]
    step_ids: _containers.RepeatedScalarFieldContainer[str]
    approval_ids: _containers.RepeatedScalarFieldContainer[str]
    signals_stay: bool
    def __init__(self, step_ids: _Optional[_Iterable[str]] = ..., approval_ids: _Optional[_Iterable[str]] = ..., signals_stay: bool = ...) -> None: ...

class EffectKept(_message.Message):
    __slots__ = ("claim", "child_workflow_id", "review", "within_key", "relative_id", "replaced")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    CHILD_WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    REVIEW_FIELD_NUMBER: _ClassVar[int]
    WITHIN_KEY_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_ID_FIELD_NUMBER: _ClassVar[int]
    REPLACED_FIELD_NUMBER: _ClassVar[int]
    claim: _step_pb2.Claim
    child_workflow_id: str
    review: _approval_pb2.ApprovalTerms
    within_key: str
    relative_id: str
    replaced: bool
    def __init__(self, claim: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., child_workflow_id: _Optional[str] = ..., review: _Optional[_Union[_approval_pb2.ApprovalTerms, _Mapping]] = ..., within_key: _Optional[str] = ..., relative_id: _Optional[str] = ..., replaced: bool = ...) -> None: ...

class EffectDropped(_message.Message):
    __slots__ = ("kept_sequence",)
    KEPT_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    kept_sequence: int
    def __init__(self, kept_sequence: _Optional[int] = ...) -> None: ...

class EffectMet(_message.Message):
    __slots__ = ("claim", "kept_sequence", "blocked")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    KEPT_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_FIELD_NUMBER: _ClassVar[int]
    claim: _step_pb2.Claim
    kept_sequence: int
    blocked: bool
    def __init__(self, claim: _Optional[_Union[_step_pb2.Claim, _Mapping]] = ..., kept_sequence: _Optional[int] = ..., blocked: bool = ...) -> None: ...

class NoteLeft(_message.Message):
    __slots__ = ("checkpoint",)
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    def __init__(self, checkpoint: _Optional[int] = ...) -> None: ...

class Rewound(_message.Message):
    __slots__ = ("checkpoint", "generation", "request_id")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    generation: int
    request_id: str
    def __init__(self, checkpoint: _Optional[int] = ..., generation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class RestoreOpened(_message.Message):
    __slots__ = ("restore", "request_id")
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    restore: _restore_pb2.Restore
    request_id: str
    def __init__(self, restore: _Optional[_Union[_restore_pb2.Restore, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class EnvironmentRestored(_message.Message):
    __slots__ = ("restore", "environment")
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    restore: int
    environment: str
    def __init__(self, restore: _Optional[int] = ..., environment: _Optional[str] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("workflow_id", "incarnation", "checkpoint", "started_version")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    STARTED_VERSION_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    incarnation: bytes
    checkpoint: int
    started_version: str
    def __init__(self, workflow_id: _Optional[str] = ..., incarnation: _Optional[bytes] = ..., checkpoint: _Optional[int] = ..., started_version: _Optional[str] = ...) -> None: ...

class ForkCopied(_message.Message):
    __slots__ = ("through_sequence", "complete")
    THROUGH_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    through_sequence: int
    complete: bool
    def __init__(self, through_sequence: _Optional[int] = ..., complete: bool = ...) -> None: ...
