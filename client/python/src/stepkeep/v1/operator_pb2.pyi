from stepkeep.v1 import approval_pb2 as _approval_pb2
from stepkeep.v1 import backup_pb2 as _backup_pb2
from stepkeep.v1 import budget_pb2 as _budget_pb2
from stepkeep.v1 import checkpoint_pb2 as _checkpoint_pb2
from stepkeep.v1 import event_pb2 as _event_pb2
from stepkeep.v1 import ledger_pb2 as _ledger_pb2
from stepkeep.v1 import restore_pb2 as _restore_pb2
from stepkeep.v1 import rewind_pb2 as _rewind_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from stepkeep.v1 import value_pb2 as _value_pb2
from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListWorkflowsRequest(_message.Message):
    __slots__ = ("state", "name", "labels", "page_size", "page_token", "id_contains", "extra_effects")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STATE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ID_CONTAINS_FIELD_NUMBER: _ClassVar[int]
    EXTRA_EFFECTS_FIELD_NUMBER: _ClassVar[int]
    state: _workflow_pb2.WorkflowState
    name: str
    labels: _containers.ScalarMap[str, str]
    page_size: int
    page_token: str
    id_contains: str
    extra_effects: bool
    def __init__(self, state: _Optional[_Union[_workflow_pb2.WorkflowState, str]] = ..., name: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., id_contains: _Optional[str] = ..., extra_effects: bool = ...) -> None: ...

class ListWorkflowsResponse(_message.Message):
    __slots__ = ("workflows", "next_page_token", "damaged_workflow_ids")
    WORKFLOWS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_WORKFLOW_IDS_FIELD_NUMBER: _ClassVar[int]
    workflows: _containers.RepeatedCompositeFieldContainer[_workflow_pb2.Workflow]
    next_page_token: str
    damaged_workflow_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, workflows: _Optional[_Iterable[_Union[_workflow_pb2.Workflow, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., damaged_workflow_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class GetWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id",)
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    def __init__(self, workflow_id: _Optional[str] = ...) -> None: ...

class GetWorkflowResponse(_message.Message):
    __slots__ = ("workflow", "input", "result", "error", "open_steps")
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    OPEN_STEPS_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    input: _value_pb2.Value
    result: _value_pb2.Value
    error: _value_pb2.Error
    open_steps: _containers.RepeatedCompositeFieldContainer[_step_pb2.Step]
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ..., input: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., result: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., open_steps: _Optional[_Iterable[_Union[_step_pb2.Step, _Mapping]]] = ...) -> None: ...

class ListStepsRequest(_message.Message):
    __slots__ = ("workflow_id", "state", "page_size", "page_token", "include_set_aside")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    state: _step_pb2.StepState
    page_size: int
    page_token: str
    include_set_aside: bool
    def __init__(self, workflow_id: _Optional[str] = ..., state: _Optional[_Union[_step_pb2.StepState, str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., include_set_aside: bool = ...) -> None: ...

class ListStepsResponse(_message.Message):
    __slots__ = ("steps", "next_page_token")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[_step_pb2.Step]
    next_page_token: str
    def __init__(self, steps: _Optional[_Iterable[_Union[_step_pb2.Step, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetStepRequest(_message.Message):
    __slots__ = ("workflow_id", "step_id", "generation")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    step_id: str
    generation: int
    def __init__(self, workflow_id: _Optional[str] = ..., step_id: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class GetStepResponse(_message.Message):
    __slots__ = ("step", "result", "error", "late_outcome")
    STEP_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    LATE_OUTCOME_FIELD_NUMBER: _ClassVar[int]
    step: _step_pb2.Step
    result: _value_pb2.Value
    error: _value_pb2.Error
    late_outcome: _step_pb2.Outcome
    def __init__(self, step: _Optional[_Union[_step_pb2.Step, _Mapping]] = ..., result: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., late_outcome: _Optional[_Union[_step_pb2.Outcome, _Mapping]] = ...) -> None: ...

class ListEventsRequest(_message.Message):
    __slots__ = ("workflow_id", "page_size", "page_token")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    page_size: int
    page_token: str
    def __init__(self, workflow_id: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListEventsResponse(_message.Message):
    __slots__ = ("events", "next_page_token")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[_event_pb2.Event]
    next_page_token: str
    def __init__(self, events: _Optional[_Iterable[_Union[_event_pb2.Event, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "from_sequence")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    FROM_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    from_sequence: int
    def __init__(self, workflow_id: _Optional[str] = ..., from_sequence: _Optional[int] = ...) -> None: ...

class WatchWorkflowResponse(_message.Message):
    __slots__ = ("workflow", "events")
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    events: _containers.RepeatedCompositeFieldContainer[_event_pb2.Event]
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ..., events: _Optional[_Iterable[_Union[_event_pb2.Event, _Mapping]]] = ...) -> None: ...

class ResolveStepRequest(_message.Message):
    __slots__ = ("workflow_id", "step_id", "done", "retry", "fail", "renamed_from", "new", "removed", "keep", "redo", "acknowledge", "note", "request_id", "seen")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    FAIL_FIELD_NUMBER: _ClassVar[int]
    RENAMED_FROM_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    REDO_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    step_id: str
    done: _value_pb2.Value
    retry: bool
    fail: _value_pb2.Error
    renamed_from: str
    new: bool
    removed: bool
    keep: bool
    redo: bool
    acknowledge: bool
    note: str
    request_id: str
    seen: _workflow_pb2.Seen
    def __init__(self, workflow_id: _Optional[str] = ..., step_id: _Optional[str] = ..., done: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., retry: bool = ..., fail: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., renamed_from: _Optional[str] = ..., new: bool = ..., removed: bool = ..., keep: bool = ..., redo: bool = ..., acknowledge: bool = ..., note: _Optional[str] = ..., request_id: _Optional[str] = ..., seen: _Optional[_Union[_workflow_pb2.Seen, _Mapping]] = ...) -> None: ...

class ResolveStepResponse(_message.Message):
    __slots__ = ("workflow", "step")
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    step: _step_pb2.Step
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ..., step: _Optional[_Union[_step_pb2.Step, _Mapping]] = ...) -> None: ...

class ResumeWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "step_ids", "keep_failures", "request_id", "caught_up", "seen")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FAILURES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CAUGHT_UP_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    step_ids: _containers.RepeatedScalarFieldContainer[str]
    keep_failures: bool
    request_id: str
    caught_up: bool
    seen: _workflow_pb2.Seen
    def __init__(self, workflow_id: _Optional[str] = ..., step_ids: _Optional[_Iterable[str]] = ..., keep_failures: bool = ..., request_id: _Optional[str] = ..., caught_up: bool = ..., seen: _Optional[_Union[_workflow_pb2.Seen, _Mapping]] = ...) -> None: ...

class ResumeWorkflowResponse(_message.Message):
    __slots__ = ("workflow", "rearmed_steps")
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    REARMED_STEPS_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    rearmed_steps: _containers.RepeatedCompositeFieldContainer[_step_pb2.Step]
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ..., rearmed_steps: _Optional[_Iterable[_Union[_step_pb2.Step, _Mapping]]] = ...) -> None: ...

class PauseWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "seen")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    seen: _workflow_pb2.Seen
    def __init__(self, workflow_id: _Optional[str] = ..., seen: _Optional[_Union[_workflow_pb2.Seen, _Mapping]] = ...) -> None: ...

class PauseWorkflowResponse(_message.Message):
    __slots__ = ("workflow",)
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ...) -> None: ...

class CancelWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "reason", "seen")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    reason: str
    seen: _workflow_pb2.Seen
    def __init__(self, workflow_id: _Optional[str] = ..., reason: _Optional[str] = ..., seen: _Optional[_Union[_workflow_pb2.Seen, _Mapping]] = ...) -> None: ...

class CancelWorkflowResponse(_message.Message):
    __slots__ = ("workflow",)
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    workflow: _workflow_pb2.Workflow
    def __init__(self, workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ...) -> None: ...

class DeleteWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "seen")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    seen: _workflow_pb2.Seen
    def __init__(self, workflow_id: _Optional[str] = ..., seen: _Optional[_Union[_workflow_pb2.Seen, _Mapping]] = ...) -> None: ...

class DeleteWorkflowResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class VerifyRequest(_message.Message):
    __slots__ = ("workflow_id",)
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    def __init__(self, workflow_id: _Optional[str] = ...) -> None: ...

class VerifyResponse(_message.Message):
    __slots__ = ("workflow_id", "sequence", "head_hash", "damage", "damaged_sequence", "namespace")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    HEAD_HASH_FIELD_NUMBER: _ClassVar[int]
    DAMAGE_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    sequence: int
    head_hash: bytes
    damage: str
    damaged_sequence: int
    namespace: str
    def __init__(self, workflow_id: _Optional[str] = ..., sequence: _Optional[int] = ..., head_hash: _Optional[bytes] = ..., damage: _Optional[str] = ..., damaged_sequence: _Optional[int] = ..., namespace: _Optional[str] = ...) -> None: ...

class GetCallerRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetCallerResponse(_message.Message):
    __slots__ = ("name", "role", "prefix", "store_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: str
    prefix: str
    store_id: str
    def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., prefix: _Optional[str] = ..., store_id: _Optional[str] = ...) -> None: ...
