from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CheckpointType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CHECKPOINT_TYPE_UNSPECIFIED: _ClassVar[CheckpointType]
    CHECKPOINT_TYPE_BASELINE: _ClassVar[CheckpointType]
    CHECKPOINT_TYPE_STATE_COMMIT: _ClassVar[CheckpointType]
    CHECKPOINT_TYPE_APPROVAL: _ClassVar[CheckpointType]
    CHECKPOINT_TYPE_POST_SIDE_EFFECT: _ClassVar[CheckpointType]
    CHECKPOINT_TYPE_COMPLETION: _ClassVar[CheckpointType]
CHECKPOINT_TYPE_UNSPECIFIED: CheckpointType
CHECKPOINT_TYPE_BASELINE: CheckpointType
CHECKPOINT_TYPE_STATE_COMMIT: CheckpointType
CHECKPOINT_TYPE_APPROVAL: CheckpointType
CHECKPOINT_TYPE_POST_SIDE_EFFECT: CheckpointType
CHECKPOINT_TYPE_COMPLETION: CheckpointType

class Plan(_message.Message):
    __slots__ = ("objective", "checkpoints")
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    objective: str
    checkpoints: _containers.RepeatedCompositeFieldContainer[PlannedCheckpoint]
    def __init__(self, objective: _Optional[str] = ..., checkpoints: _Optional[_Iterable[_Union[PlannedCheckpoint, _Mapping]]] = ...) -> None: ...

class PlannedCheckpoint(_message.Message):
    __slots__ = ("name", "type", "required_evidence", "valid_for", "fingerprint", "optional")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    VALID_FOR_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: CheckpointType
    required_evidence: _containers.RepeatedScalarFieldContainer[str]
    valid_for: _duration_pb2.Duration
    fingerprint: str
    optional: bool
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[CheckpointType, str]] = ..., required_evidence: _Optional[_Iterable[str]] = ..., valid_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., fingerprint: _Optional[str] = ..., optional: bool = ...) -> None: ...

class DeclarePlanRequest(_message.Message):
    __slots__ = ("lease", "workflow_id", "plan", "serial")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    lease: str
    workflow_id: str
    plan: Plan
    serial: int
    def __init__(self, lease: _Optional[str] = ..., workflow_id: _Optional[str] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., serial: _Optional[int] = ...) -> None: ...

class DeclarePlanResponse(_message.Message):
    __slots__ = ("plan",)
    PLAN_FIELD_NUMBER: _ClassVar[int]
    plan: Plan
    def __init__(self, plan: _Optional[_Union[Plan, _Mapping]] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("passed", "reason", "evidence")
    class EvidenceEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PASSED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    passed: bool
    reason: str
    evidence: _containers.ScalarMap[str, str]
    def __init__(self, passed: bool = ..., reason: _Optional[str] = ..., evidence: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Audit(_message.Message):
    __slots__ = ("checkpoint", "finding")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    finding: Finding
    def __init__(self, checkpoint: _Optional[int] = ..., finding: _Optional[_Union[Finding, _Mapping]] = ...) -> None: ...
