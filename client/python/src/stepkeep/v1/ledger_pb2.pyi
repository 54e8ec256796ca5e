from google.protobuf import duration_pb2 as _duration_pb2
from stepkeep.v1 import approval_pb2 as _approval_pb2
from stepkeep.v1 import checkpoint_pb2 as _checkpoint_pb2
from stepkeep.v1 import extra_effect_pb2 as _extra_effect_pb2
from stepkeep.v1 import restore_pb2 as _restore_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ResumeDecision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RESUME_DECISION_UNSPECIFIED: _ClassVar[ResumeDecision]
    RESUME_DECISION_RESUME: _ClassVar[ResumeDecision]
    RESUME_DECISION_RECONCILE: _ClassVar[ResumeDecision]
    RESUME_DECISION_AWAIT_APPROVAL: _ClassVar[ResumeDecision]
    RESUME_DECISION_REVERIFY: _ClassVar[ResumeDecision]
    RESUME_DECISION_NEEDS_PERSON: _ClassVar[ResumeDecision]
    RESUME_DECISION_DONE: _ClassVar[ResumeDecision]
RESUME_DECISION_UNSPECIFIED: ResumeDecision
RESUME_DECISION_RESUME: ResumeDecision
RESUME_DECISION_RECONCILE: ResumeDecision
RESUME_DECISION_AWAIT_APPROVAL: ResumeDecision
RESUME_DECISION_REVERIFY: ResumeDecision
RESUME_DECISION_NEEDS_PERSON: ResumeDecision
RESUME_DECISION_DONE: ResumeDecision

class GetLedgerRequest(_message.Message):
    __slots__ = ("workflow_id",)
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    def __init__(self, workflow_id: _Optional[str] = ...) -> None: ...

class GetLedgerResponse(_message.Message):
    __slots__ = ("workflow", "objective", "checkpoints", "trusted", "uncertain_steps", "open_approvals", "restore", "saved_time", "saved_spend", "decision", "reason", "next_command", "extra_effects")
    class SavedSpendEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    TRUSTED_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_STEPS_FIELD_NUMBER: _ClassVar[int]
    OPEN_APPROVALS_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    SAVED_TIME_FIELD_NUMBER: _ClassVar[int]
    SAVED_SPEND_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    NEXT_COMMAND_FIELD_NUMBER: _ClassVar[int]
    EXTRA_EFFECTS_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    objective: str
    checkpoints: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.Checkpoint]
    trusted: _checkpoint_pb2.Checkpoint
    uncertain_steps: _containers.RepeatedCompositeFieldContainer[_step_pb2.Step]
    open_approvals: _containers.RepeatedCompositeFieldContainer[_approval_pb2.Approval]
    restore: _restore_pb2.Restore
    saved_time: _duration_pb2.Duration
    saved_spend: _containers.ScalarMap[str, float]
    decision: ResumeDecision
    reason: str
    next_command: str
    extra_effects: _containers.RepeatedCompositeFieldContainer[_extra_effect_pb2.ExtraEffect]
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ..., objective: _Optional[str] = ..., checkpoints: _Optional[_Iterable[_Union[_checkpoint_pb2.Checkpoint, _Mapping]]] = ..., trusted: _Optional[_Union[_checkpoint_pb2.Checkpoint, _Mapping]] = ..., uncertain_steps: _Optional[_Iterable[_Union[_step_pb2.Step, _Mapping]]] = ..., open_approvals: _Optional[_Iterable[_Union[_approval_pb2.Approval, _Mapping]]] = ..., restore: _Optional[_Union[_restore_pb2.Restore, _Mapping]] = ..., saved_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., saved_spend: _Optional[_Mapping[str, float]] = ..., decision: _Optional[_Union[ResumeDecision, str]] = ..., reason: _Optional[str] = ..., next_command: _Optional[str] = ..., extra_effects: _Optional[_Iterable[_Union[_extra_effect_pb2.ExtraEffect, _Mapping]]] = ...) -> None: ...
