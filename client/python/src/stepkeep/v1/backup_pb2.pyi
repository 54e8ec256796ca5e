from stepkeep.v1 import event_pb2 as _event_pb2
from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Record(_message.Message):
    __slots__ = ("manifest", "begin", "chunk", "root", "event", "damaged", "end")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    ROOT_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    manifest: Manifest
    begin: LogBegin
    chunk: bytes
    root: ValueRoot
    event: ChainedEvent
    damaged: LogDamaged
    end: bool
    def __init__(self, manifest: _Optional[_Union[Manifest, _Mapping]] = ..., begin: _Optional[_Union[LogBegin, _Mapping]] = ..., chunk: _Optional[bytes] = ..., root: _Optional[_Union[ValueRoot, _Mapping]] = ..., event: _Optional[_Union[ChainedEvent, _Mapping]] = ..., damaged: _Optional[_Union[LogDamaged, _Mapping]] = ..., end: bool = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("format", "logs", "backup")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    LOGS_FIELD_NUMBER: _ClassVar[int]
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    format: int
    logs: int
    backup: bool
    def __init__(self, format: _Optional[int] = ..., logs: _Optional[int] = ..., backup: bool = ...) -> None: ...

class LogBegin(_message.Message):
    __slots__ = ("workflow_id", "namespace", "sequence", "head_hash", "name_hash")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    HEAD_HASH_FIELD_NUMBER: _ClassVar[int]
    NAME_HASH_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    namespace: str
    sequence: int
    head_hash: bytes
    name_hash: bytes
    def __init__(self, workflow_id: _Optional[str] = ..., namespace: _Optional[str] = ..., sequence: _Optional[int] = ..., head_hash: _Optional[bytes] = ..., name_hash: _Optional[bytes] = ...) -> None: ...

class ValueRoot(_message.Message):
    __slots__ = ("kind", "sha256", "size", "chunk", "height")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    kind: _event_pb2.PayloadKind
    sha256: bytes
    size: int
    chunk: bytes
    height: int
    def __init__(self, kind: _Optional[_Union[_event_pb2.PayloadKind, str]] = ..., sha256: _Optional[bytes] = ..., size: _Optional[int] = ..., chunk: _Optional[bytes] = ..., height: _Optional[int] = ...) -> None: ...

class ChainedEvent(_message.Message):
    __slots__ = ("chained", "json", "data", "event")
    CHAINED_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    chained: bytes
    json: str
    data: bytes
    event: _event_pb2.Event
    def __init__(self, chained: _Optional[bytes] = ..., json: _Optional[str] = ..., data: _Optional[bytes] = ..., event: _Optional[_Union[_event_pb2.Event, _Mapping]] = ...) -> None: ...

class LogDamaged(_message.Message):
    __slots__ = ("workflow_id", "namespace", "damage")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    DAMAGE_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    namespace: str
    damage: str
    def __init__(self, workflow_id: _Optional[str] = ..., namespace: _Optional[str] = ..., damage: _Optional[str] = ...) -> None: ...

class ExportWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id",)
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    def __init__(self, workflow_id: _Optional[str] = ...) -> None: ...

class ExportWorkflowResponse(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class ImportWorkflowRequest(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class ImportWorkflowResponse(_message.Message):
    __slots__ = ("workflow",)
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BackupResponse(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class MarkCaughtUpRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class MarkCaughtUpResponse(_message.Message):
    __slots__ = ("changed",)
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    changed: bool
    def __init__(self, changed: bool = ...) -> None: ...
