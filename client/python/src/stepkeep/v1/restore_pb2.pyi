from stepkeep.v1 import value_pb2 as _value_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Snapshot(_message.Message):
    __slots__ = ("environment", "blob", "directory")
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    environment: str
    blob: _value_pb2.BlobRef
    directory: bytes
    def __init__(self, environment: _Optional[str] = ..., blob: _Optional[_Union[_value_pb2.BlobRef, _Mapping]] = ..., directory: _Optional[bytes] = ...) -> None: ...

class SnapshotData(_message.Message):
    __slots__ = ("parts", "data")
    PARTS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[_value_pb2.BlobRef]
    data: bytes
    def __init__(self, parts: _Optional[_Iterable[_Union[_value_pb2.BlobRef, _Mapping]]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Restore(_message.Message):
    __slots__ = ("number", "checkpoint", "undoes", "pending", "saved")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    UNDOES_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    number: int
    checkpoint: int
    undoes: int
    pending: _containers.RepeatedCompositeFieldContainer[Snapshot]
    saved: _containers.RepeatedCompositeFieldContainer[Snapshot]
    def __init__(self, number: _Optional[int] = ..., checkpoint: _Optional[int] = ..., undoes: _Optional[int] = ..., pending: _Optional[_Iterable[_Union[Snapshot, _Mapping]]] = ..., saved: _Optional[_Iterable[_Union[Snapshot, _Mapping]]] = ...) -> None: ...

class RecordRestoreRequest(_message.Message):
    __slots__ = ("lease", "workflow_id", "restore", "saved", "restored")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    lease: str
    workflow_id: str
    restore: int
    saved: Snapshot
    restored: str
    def __init__(self, lease: _Optional[str] = ..., workflow_id: _Optional[str] = ..., restore: _Optional[int] = ..., saved: _Optional[_Union[Snapshot, _Mapping]] = ..., restored: _Optional[str] = ...) -> None: ...

class RecordRestoreResponse(_message.Message):
    __slots__ = ("restore",)
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    restore: Restore
    def __init__(self, restore: _Optional[_Union[Restore, _Mapping]] = ...) -> None: ...

class GetRestoreRequest(_message.Message):
    __slots__ = ("workflow_id", "restore")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    restore: int
    def __init__(self, workflow_id: _Optional[str] = ..., restore: _Optional[int] = ...) -> None: ...

class GetRestoreResponse(_message.Message):
    __slots__ = ("restore",)
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    restore: Restore
    def __init__(self, restore: _Optional[_Union[Restore, _Mapping]] = ...) -> None: ...

class UndoRestoreRequest(_message.Message):
    __slots__ = ("workflow_id", "restore", "saved", "request_id")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    restore: int
    saved: int
    request_id: str
    def __init__(self, workflow_id: _Optional[str] = ..., restore: _Optional[int] = ..., saved: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class UndoRestoreResponse(_message.Message):
    __slots__ = ("restore",)
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    restore: Restore
    def __init__(self, restore: _Optional[_Union[Restore, _Mapping]] = ...) -> None: ...
