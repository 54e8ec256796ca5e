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
    __slots__ = ("memory", "request_id")
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    memory: _memory_pb2.Memory
    request_id: str
    def __init__(self, memory: _Optional[_Union[_memory_pb2.Memory, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class GovernanceSet(_message.Message):
    __slots__ = ("governed",)
    GOVERNED_FIELD_NUMBER: _ClassVar[int]
    governed: bool
    def __init__(self, governed: bool = ...) -> None: ...
