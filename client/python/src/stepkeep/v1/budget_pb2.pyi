from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RecordSpendRequest(_message.Message):
    __slots__ = ("lease", "step_id", "unit", "amount", "request_id")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    lease: str
    step_id: str
    unit: str
    amount: float
    request_id: str
    def __init__(self, lease: _Optional[str] = ..., step_id: _Optional[str] = ..., unit: _Optional[str] = ..., amount: _Optional[float] = ..., request_id: _Optional[str] = ...) -> None: ...

class RecordSpendResponse(_message.Message):
    __slots__ = ("spent",)
    SPENT_FIELD_NUMBER: _ClassVar[int]
    spent: float
    def __init__(self, spent: _Optional[float] = ...) -> None: ...

class SetBudgetRequest(_message.Message):
    __slots__ = ("workflow_id", "unit", "limit", "seen")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    unit: str
    limit: float
    seen: _workflow_pb2.Seen
    def __init__(self, workflow_id: _Optional[str] = ..., unit: _Optional[str] = ..., limit: _Optional[float] = ..., seen: _Optional[_Union[_workflow_pb2.Seen, _Mapping]] = ...) -> None: ...

class SetBudgetResponse(_message.Message):
    __slots__ = ("workflow",)
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ...) -> None: ...
