from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from typing import ClassVar as _ClassVar

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    REASON_INVALID: _ClassVar[Reason]
    REASON_LIMIT: _ClassVar[Reason]
    REASON_NOT_FOUND: _ClassVar[Reason]
    REASON_CONFLICT: _ClassVar[Reason]
    REASON_BUSY: _ClassVar[Reason]
    REASON_LEASE_LOST: _ClassVar[Reason]
    REASON_PARKED: _ClassVar[Reason]
    REASON_UNCERTAIN: _ClassVar[Reason]
    REASON_MISMATCH: _ClassVar[Reason]
    REASON_CANCELED: _ClassVar[Reason]
    REASON_WRONG_STATE: _ClassVar[Reason]
    REASON_NO_SPACE: _ClassVar[Reason]
    REASON_DAMAGED: _ClassVar[Reason]
    REASON_UNAVAILABLE: _ClassVar[Reason]
    REASON_INTERNAL: _ClassVar[Reason]
    REASON_REWOUND: _ClassVar[Reason]
    REASON_RESTORING: _ClassVar[Reason]
    REASON_UNAUTHENTICATED: _ClassVar[Reason]
    REASON_DENIED: _ClassVar[Reason]
    REASON_WRONG_STORE: _ClassVar[Reason]
REASON_UNSPECIFIED: Reason
REASON_INVALID: Reason
REASON_LIMIT: Reason
REASON_NOT_FOUND: Reason
REASON_CONFLICT: Reason
REASON_BUSY: Reason
REASON_LEASE_LOST: Reason
REASON_PARKED: Reason
REASON_UNCERTAIN: Reason
REASON_MISMATCH: Reason
REASON_CANCELED: Reason
REASON_WRONG_STATE: Reason
REASON_NO_SPACE: Reason
REASON_DAMAGED: Reason
REASON_UNAVAILABLE: Reason
REASON_INTERNAL: Reason
REASON_REWOUND: Reason
REASON_RESTORING: Reason
REASON_UNAUTHENTICATED: Reason
REASON_DENIED: Reason
REASON_WRONG_STORE: Reason
