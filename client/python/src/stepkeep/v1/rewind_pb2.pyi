from stepkeep.v1 import checkpoint_pb2 as _checkpoint_pb2
from stepkeep.v1 import restore_pb2 as _restore_pb2
from stepkeep.v1 import step_pb2 as _step_pb2
from stepkeep.v1 import workflow_pb2 as _workflow_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EffectChoice(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EFFECT_CHOICE_UNSPECIFIED: _ClassVar[EffectChoice]
    EFFECT_CHOICE_KEEP: _ClassVar[EffectChoice]
    EFFECT_CHOICE_REDO: _ClassVar[EffectChoice]

class Obstacle(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OBSTACLE_UNSPECIFIED: _ClassVar[Obstacle]
    OBSTACLE_EFFECTS: _ClassVar[Obstacle]
    OBSTACLE_UNSETTLED: _ClassVar[Obstacle]
    OBSTACLE_LIMIT: _ClassVar[Obstacle]
    OBSTACLE_STATE: _ClassVar[Obstacle]
EFFECT_CHOICE_UNSPECIFIED: EffectChoice
EFFECT_CHOICE_KEEP: EffectChoice
EFFECT_CHOICE_REDO: EffectChoice
OBSTACLE_UNSPECIFIED: Obstacle
OBSTACLE_EFFECTS: Obstacle
OBSTACLE_UNSETTLED: Obstacle
OBSTACLE_LIMIT: Obstacle
OBSTACLE_STATE: Obstacle

class EffectChoices(_message.Message):
    __slots__ = ("keep", "redo", "others")
    KEEP_FIELD_NUMBER: _ClassVar[int]
    REDO_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    keep: _containers.RepeatedScalarFieldContainer[str]
    redo: _containers.RepeatedScalarFieldContainer[str]
    others: EffectChoice
    def __init__(self, keep: _Optional[_Iterable[str]] = ..., redo: _Optional[_Iterable[str]] = ..., others: _Optional[_Union[EffectChoice, str]] = ...) -> None: ...

class Effect(_message.Message):
    __slots__ = ("step", "choice", "unsettled", "kept_before")
    STEP_FIELD_NUMBER: _ClassVar[int]
    CHOICE_FIELD_NUMBER: _ClassVar[int]
    UNSETTLED_FIELD_NUMBER: _ClassVar[int]
    KEPT_BEFORE_FIELD_NUMBER: _ClassVar[int]
    step: _step_pb2.Step
    choice: EffectChoice
    unsettled: bool
    kept_before: bool
    def __init__(self, step: _Optional[_Union[_step_pb2.Step, _Mapping]] = ..., choice: _Optional[_Union[EffectChoice, str]] = ..., unsettled: bool = ..., kept_before: bool = ...) -> None: ...

class Cut(_message.Message):
    __slots__ = ("checkpoint", "step_count", "steps", "effect_count", "effects", "signal_count", "obstacle", "message", "environments_left")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    STEP_COUNT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    EFFECT_COUNT_FIELD_NUMBER: _ClassVar[int]
    EFFECTS_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_COUNT_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_LEFT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: _checkpoint_pb2.Checkpoint
    step_count: int
    steps: _containers.RepeatedCompositeFieldContainer[_step_pb2.Step]
    effect_count: int
    effects: _containers.RepeatedCompositeFieldContainer[Effect]
    signal_count: int
    obstacle: Obstacle
    message: str
    environments_left: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, checkpoint: _Optional[_Union[_checkpoint_pb2.Checkpoint, _Mapping]] = ..., step_count: _Optional[int] = ..., steps: _Optional[_Iterable[_Union[_step_pb2.Step, _Mapping]]] = ..., effect_count: _Optional[int] = ..., effects: _Optional[_Iterable[_Union[Effect, _Mapping]]] = ..., signal_count: _Optional[int] = ..., obstacle: _Optional[_Union[Obstacle, str]] = ..., message: _Optional[str] = ..., environments_left: _Optional[_Iterable[str]] = ...) -> None: ...

class RewindTerms(_message.Message):
    __slots__ = ("checkpoint", "note", "effects", "dry_run", "request_id")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    EFFECTS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    checkpoint: str
    note: str
    effects: EffectChoices
    dry_run: bool
    request_id: str
    def __init__(self, checkpoint: _Optional[str] = ..., note: _Optional[str] = ..., effects: _Optional[_Union[EffectChoices, _Mapping]] = ..., dry_run: bool = ..., request_id: _Optional[str] = ...) -> None: ...

class RewindRequest(_message.Message):
    __slots__ = ("lease", "terms", "max_rewinds")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    MAX_REWINDS_FIELD_NUMBER: _ClassVar[int]
    lease: str
    terms: RewindTerms
    max_rewinds: int
    def __init__(self, lease: _Optional[str] = ..., terms: _Optional[_Union[RewindTerms, _Mapping]] = ..., max_rewinds: _Optional[int] = ...) -> None: ...

class RewindResponse(_message.Message):
    __slots__ = ("cut",)
    CUT_FIELD_NUMBER: _ClassVar[int]
    cut: Cut
    def __init__(self, cut: _Optional[_Union[Cut, _Mapping]] = ...) -> None: ...

class RewindWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "terms", "seen")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    terms: RewindTerms
    seen: _workflow_pb2.Seen
    def __init__(self, workflow_id: _Optional[str] = ..., terms: _Optional[_Union[RewindTerms, _Mapping]] = ..., seen: _Optional[_Union[_workflow_pb2.Seen, _Mapping]] = ...) -> None: ...

class RewindWorkflowResponse(_message.Message):
    __slots__ = ("cut", "workflow", "restore")
    CUT_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    cut: Cut
    workflow: _workflow_pb2.Workflow
    restore: _restore_pb2.Restore
    def __init__(self, cut: _Optional[_Union[Cut, _Mapping]] = ..., workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ..., restore: _Optional[_Union[_restore_pb2.Restore, _Mapping]] = ...) -> None: ...

class ForkWorkflowRequest(_message.Message):
    __slots__ = ("workflow_id", "checkpoint", "fork_id", "version", "effects", "dry_run", "request_id")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    FORK_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    EFFECTS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    checkpoint: str
    fork_id: str
    version: str
    effects: EffectChoices
    dry_run: bool
    request_id: str
    def __init__(self, workflow_id: _Optional[str] = ..., checkpoint: _Optional[str] = ..., fork_id: _Optional[str] = ..., version: _Optional[str] = ..., effects: _Optional[_Union[EffectChoices, _Mapping]] = ..., dry_run: bool = ..., request_id: _Optional[str] = ...) -> None: ...

class ForkWorkflowResponse(_message.Message):
    __slots__ = ("cut", "workflow")
    CUT_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    cut: Cut
    workflow: _workflow_pb2.Workflow
    def __init__(self, cut: _Optional[_Union[Cut, _Mapping]] = ..., workflow: _Optional[_Union[_workflow_pb2.Workflow, _Mapping]] = ...) -> None: ...
