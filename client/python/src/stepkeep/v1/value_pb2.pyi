from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Value(_message.Message):
    __slots__ = ("json", "data", "blob", "hints", "delta")
    JSON_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    HINTS_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    json: str
    data: bytes
    blob: BlobRef
    hints: bytes
    delta: Delta
    def __init__(self, json: _Optional[str] = ..., data: _Optional[bytes] = ..., blob: _Optional[_Union[BlobRef, _Mapping]] = ..., hints: _Optional[bytes] = ..., delta: _Optional[_Union[Delta, _Mapping]] = ...) -> None: ...

class Delta(_message.Message):
    __slots__ = ("base", "parts")
    BASE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    base: BlobRef
    parts: _containers.RepeatedCompositeFieldContainer[DeltaPart]
    def __init__(self, base: _Optional[_Union[BlobRef, _Mapping]] = ..., parts: _Optional[_Iterable[_Union[DeltaPart, _Mapping]]] = ...) -> None: ...

class DeltaPart(_message.Message):
    __slots__ = ("offset", "length", "data")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    offset: int
    length: int
    data: bytes
    def __init__(self, offset: _Optional[int] = ..., length: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class BlobRef(_message.Message):
    __slots__ = ("sha256", "size", "json")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    sha256: bytes
    size: int
    json: bool
    def __init__(self, sha256: _Optional[bytes] = ..., size: _Optional[int] = ..., json: bool = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message", "details_json", "cause", "chain", "cut_off")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_JSON_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    CUT_OFF_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    details_json: str
    cause: StepError
    chain: _containers.RepeatedCompositeFieldContainer[ErrorLink]
    cut_off: bool
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ..., details_json: _Optional[str] = ..., cause: _Optional[_Union[StepError, _Mapping]] = ..., chain: _Optional[_Iterable[_Union[ErrorLink, _Mapping]]] = ..., cut_off: bool = ...) -> None: ...

class ErrorLink(_message.Message):
    __slots__ = ("types", "message", "fields_json")
    TYPES_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FIELDS_JSON_FIELD_NUMBER: _ClassVar[int]
    types: _containers.RepeatedScalarFieldContainer[str]
    message: str
    fields_json: str
    def __init__(self, types: _Optional[_Iterable[str]] = ..., message: _Optional[str] = ..., fields_json: _Optional[str] = ...) -> None: ...

class StepError(_message.Message):
    __slots__ = ("step_id", "error")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    error: Error
    def __init__(self, step_id: _Optional[str] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class WriteBlobRequest(_message.Message):
    __slots__ = ("workflow_id", "json", "data")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    json: bool
    data: bytes
    def __init__(self, workflow_id: _Optional[str] = ..., json: bool = ..., data: _Optional[bytes] = ...) -> None: ...

class WriteBlobResponse(_message.Message):
    __slots__ = ("blob",)
    BLOB_FIELD_NUMBER: _ClassVar[int]
    blob: BlobRef
    def __init__(self, blob: _Optional[_Union[BlobRef, _Mapping]] = ...) -> None: ...

class ReadBlobRequest(_message.Message):
    __slots__ = ("workflow_id", "blob")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    blob: BlobRef
    def __init__(self, workflow_id: _Optional[str] = ..., blob: _Optional[_Union[BlobRef, _Mapping]] = ...) -> None: ...

class ReadBlobResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
