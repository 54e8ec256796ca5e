from stepkeep.v1 import memory_pb2 as _memory_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WriteStaged(_message.Message):
    __slots__ = ("namespace", "key", "base_version", "reverts_to")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    BASE_VERSION_FIELD_NUMBER: _ClassVar[int]
    REVERTS_TO_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    key: str
    base_version: int
    reverts_to: int
    def __init__(self, namespace: _Optional[str] = ..., key: _Optional[str] = ..., base_version: _Optional[int] = ..., reverts_to: _Optional[int] = ...) -> None: ...

class MemoryWritten(_message.Message):
    __slots__ = ("memory", "request_id", "found_version")
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FOUND_VERSION_FIELD_NUMBER: _ClassVar[int]
    memory: _memory_pb2.Memory
    request_id: str
    found_version: int
    def __init__(self, memory: _Optional[_Union[_memory_pb2.Memory, _Mapping]] = ..., request_id: _Optional[str] = ..., found_version: _Optional[int] = ...) -> None: ...

class GovernanceSet(_message.Message):
    __slots__ = ("governed", "request_id")
    GOVERNED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    governed: bool
    request_id: str
    def __init__(self, governed: bool = ..., request_id: _Optional[str] = ...) -> None: ...
