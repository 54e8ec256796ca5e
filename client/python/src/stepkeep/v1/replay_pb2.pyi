from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CodeChanges(_message.Message):
    __slots__ = ("renamed", "removed")
    RENAMED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    renamed: _containers.RepeatedCompositeFieldContainer[Rename]
    removed: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, renamed: _Optional[_Iterable[_Union[Rename, _Mapping]]] = ..., removed: _Optional[_Iterable[str]] = ...) -> None: ...

class Rename(_message.Message):
    __slots__ = ("to",)
    FROM_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    to: str
    def __init__(self, to: _Optional[str] = ..., **kwargs) -> None: ...

class InputField(_message.Message):
    __slots__ = ("path", "checksum")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    path: str
    checksum: int
    def __init__(self, path: _Optional[str] = ..., checksum: _Optional[int] = ...) -> None: ...

class CallSite(_message.Message):
    __slots__ = ("code", "frames")
    CODE_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    code: int
    frames: _containers.RepeatedCompositeFieldContainer[CallFrame]
    def __init__(self, code: _Optional[int] = ..., frames: _Optional[_Iterable[_Union[CallFrame, _Mapping]]] = ...) -> None: ...

class CallFrame(_message.Message):
    __slots__ = ("function", "line")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    function: int
    line: int
    def __init__(self, function: _Optional[int] = ..., line: _Optional[int] = ...) -> None: ...
