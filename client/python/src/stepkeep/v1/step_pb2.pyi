from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from stepkeep.v1 import approval_pb2 as _approval_pb2
from stepkeep.v1 import child_pb2 as _child_pb2
from stepkeep.v1 import memory_pb2 as _memory_pb2
from stepkeep.v1 import plan_pb2 as _plan_pb2
from stepkeep.v1 import replay_pb2 as _replay_pb2
from stepkeep.v1 import signal_pb2 as _signal_pb2
from stepkeep.v1 import value_pb2 as _value_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StepKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STEP_KIND_UNSPECIFIED: _ClassVar[StepKind]
    STEP_KIND_PLAIN: _ClassVar[StepKind]
    STEP_KIND_GUARDED: _ClassVar[StepKind]
    STEP_KIND_SLEEP: _ClassVar[StepKind]
    STEP_KIND_RECEIVE: _ClassVar[StepKind]
    STEP_KIND_APPROVAL: _ClassVar[StepKind]
    STEP_KIND_QUESTION: _ClassVar[StepKind]
    STEP_KIND_START_CHILD: _ClassVar[StepKind]
    STEP_KIND_AWAIT_CHILD: _ClassVar[StepKind]
    STEP_KIND_CHECKPOINT: _ClassVar[StepKind]
    STEP_KIND_INSPECT: _ClassVar[StepKind]
    STEP_KIND_WRITE_MEMORY: _ClassVar[StepKind]

class StepState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STEP_STATE_UNSPECIFIED: _ClassVar[StepState]
    STEP_STATE_RUNNING: _ClassVar[StepState]
    STEP_STATE_SUCCEEDED: _ClassVar[StepState]
    STEP_STATE_FAILED: _ClassVar[StepState]
    STEP_STATE_UNCERTAIN: _ClassVar[StepState]
    STEP_STATE_READY: _ClassVar[StepState]
    STEP_STATE_RETRYING: _ClassVar[StepState]
    STEP_STATE_WAITING: _ClassVar[StepState]

class BodyEnd(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BODY_END_UNSPECIFIED: _ClassVar[BodyEnd]
    BODY_END_FAILED: _ClassVar[BodyEnd]
    BODY_END_TIMED_OUT: _ClassVar[BodyEnd]
    BODY_END_ABORTED: _ClassVar[BodyEnd]
    BODY_END_CUT_OFF: _ClassVar[BodyEnd]
    BODY_END_RESULT_LOST: _ClassVar[BodyEnd]
STEP_KIND_UNSPECIFIED: StepKind
STEP_KIND_PLAIN: StepKind
STEP_KIND_GUARDED: StepKind
STEP_KIND_SLEEP: StepKind
STEP_KIND_RECEIVE: StepKind
STEP_KIND_APPROVAL: StepKind
STEP_KIND_QUESTION: StepKind
STEP_KIND_START_CHILD: StepKind
STEP_KIND_AWAIT_CHILD: StepKind
STEP_KIND_CHECKPOINT: StepKind
STEP_KIND_INSPECT: StepKind
STEP_KIND_WRITE_MEMORY: StepKind
STEP_STATE_UNSPECIFIED: StepState
STEP_STATE_RUNNING: StepState
STEP_STATE_SUCCEEDED: StepState
STEP_STATE_FAILED: StepState
STEP_STATE_UNCERTAIN: StepState
STEP_STATE_READY: StepState
STEP_STATE_RETRYING: StepState
STEP_STATE_WAITING: StepState
BODY_END_UNSPECIFIED: BodyEnd
BODY_END_FAILED: BodyEnd
BODY_END_TIMED_OUT: BodyEnd
BODY_END_ABORTED: BodyEnd
BODY_END_CUT_OFF: BodyEnd
BODY_END_RESULT_LOST: BodyEnd

class Step(_message.Message):
    __slots__ = ("step_id", "kind", "state", "attempt", "failures", "idempotency_key", "input_hash", "parent_step_id", "begin_time", "end_time", "due_time", "size", "has_late_outcome", "signal", "approval_id", "child_workflow_id", "generation", "set_aside", "call_id")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    INPUT_HASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    BEGIN_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    DUE_TIME_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    HAS_LATE_OUTCOME_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_ID_FIELD_NUMBER: _ClassVar[int]
    CHILD_WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    kind: StepKind
    state: StepState
    attempt: int
    failures: int
    idempotency_key: str
    input_hash: bytes
    parent_step_id: str
    begin_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    due_time: _timestamp_pb2.Timestamp
    size: int
    has_late_outcome: bool
    signal: str
    approval_id: str
    child_workflow_id: str
    generation: int
    set_aside: bool
    call_id: str
    def __init__(self, step_id: _Optional[str] = ..., kind: _Optional[_Union[StepKind, str]] = ..., state: _Optional[_Union[StepState, str]] = ..., attempt: _Optional[int] = ..., failures: _Optional[int] = ..., idempotency_key: _Optional[str] = ..., input_hash: _Optional[bytes] = ..., parent_step_id: _Optional[str] = ..., begin_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., due_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., size: _Optional[int] = ..., has_late_outcome: bool = ..., signal: _Optional[str] = ..., approval_id: _Optional[str] = ..., child_workflow_id: _Optional[str] = ..., generation: _Optional[int] = ..., set_aside: bool = ..., call_id: _Optional[str] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("result", "error", "sequence", "previous_step_id")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    result: _value_pb2.Value
    error: _value_pb2.Error
    sequence: int
    previous_step_id: str
    def __init__(self, result: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., sequence: _Optional[int] = ..., previous_step_id: _Optional[str] = ...) -> None: ...

class BeginStepRequest(_message.Message):
    __slots__ = ("lease", "step_id", "guarded", "input_hash", "parent_step_id", "can_reconcile", "not_done_attempt", "timeout", "request_id", "sleep", "receive", "approval", "question", "start_child", "await_child", "write_memory", "gate", "peek", "inspect", "serial", "cut_off", "unseen", "cut_off_in", "match_hash", "input_fields", "call_site", "unreached_step_ids", "caught_up", "seen_sequence", "claim_first", "retry_if_last", "prompt_tokens", "builtin", "from_script", "permit_sequence", "elapsed_micros")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    GUARDED_FIELD_NUMBER: _ClassVar[int]
    INPUT_HASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    CAN_RECONCILE_FIELD_NUMBER: _ClassVar[int]
    NOT_DONE_ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SLEEP_FIELD_NUMBER: _ClassVar[int]
    RECEIVE_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_FIELD_NUMBER: _ClassVar[int]
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    START_CHILD_FIELD_NUMBER: _ClassVar[int]
    AWAIT_CHILD_FIELD_NUMBER: _ClassVar[int]
    WRITE_MEMORY_FIELD_NUMBER: _ClassVar[int]
    GATE_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    CUT_OFF_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_FIELD_NUMBER: _ClassVar[int]
    CUT_OFF_IN_FIELD_NUMBER: _ClassVar[int]
    MATCH_HASH_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELDS_FIELD_NUMBER: _ClassVar[int]
    CALL_SITE_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    CAUGHT_UP_FIELD_NUMBER: _ClassVar[int]
    SEEN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIRST_FIELD_NUMBER: _ClassVar[int]
    RETRY_IF_LAST_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    BUILTIN_FIELD_NUMBER: _ClassVar[int]
    FROM_SCRIPT_FIELD_NUMBER: _ClassVar[int]
    PERMIT_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_MICROS_FIELD_NUMBER: _ClassVar[int]
    lease: str
    step_id: str
    guarded: bool
    input_hash: bytes
    parent_step_id: str
    can_reconcile: bool
    not_done_attempt: int
    timeout: _duration_pb2.Duration
    request_id: str
    sleep: _duration_pb2.Duration
    receive: _signal_pb2.Receive
    approval: _approval_pb2.ApprovalTerms
    question: _approval_pb2.ApprovalTerms
    start_child: _child_pb2.StartChild
    await_child: _child_pb2.AwaitChild
    write_memory: _memory_pb2.MemoryWrite
    gate: _approval_pb2.ApprovalTerms
    peek: bool
    inspect: bool
    serial: int
    cut_off: _value_pb2.Error
    unseen: bool
    cut_off_in: _duration_pb2.Duration
    match_hash: bytes
    input_fields: _containers.RepeatedCompositeFieldContainer[_replay_pb2.InputField]
    call_site: _replay_pb2.CallSite
    unreached_step_ids: _containers.RepeatedScalarFieldContainer[str]
    caught_up: bool
    seen_sequence: int
    claim_first: bool
    retry_if_last: bool
    prompt_tokens: int
    builtin: bool
    from_script: bool
    permit_sequence: int
    elapsed_micros: int
    def __init__(self, lease: _Optional[str] = ..., step_id: _Optional[str] = ..., guarded: bool = ..., input_hash: _Optional[bytes] = ..., parent_step_id: _Optional[str] = ..., can_reconcile: bool = ..., not_done_attempt: _Optional[int] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., request_id: _Optional[str] = ..., sleep: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., receive: _Optional[_Union[_signal_pb2.Receive, _Mapping]] = ..., approval: _Optional[_Union[_approval_pb2.ApprovalTerms, _Mapping]] = ..., question: _Optional[_Union[_approval_pb2.ApprovalTerms, _Mapping]] = ..., start_child: _Optional[_Union[_child_pb2.StartChild, _Mapping]] = ..., await_child: _Optional[_Union[_child_pb2.AwaitChild, _Mapping]] = ..., write_memory: _Optional[_Union[_memory_pb2.MemoryWrite, _Mapping]] = ..., gate: _Optional[_Union[_approval_pb2.ApprovalTerms, _Mapping]] = ..., peek: bool = ..., inspect: bool = ..., serial: _Optional[int] = ..., cut_off: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., unseen: bool = ..., cut_off_in: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., match_hash: _Optional[bytes] = ..., input_fields: _Optional[_Iterable[_Union[_replay_pb2.InputField, _Mapping]]] = ..., call_site: _Optional[_Union[_replay_pb2.CallSite, _Mapping]] = ..., unreached_step_ids: _Optional[_Iterable[str]] = ..., caught_up: bool = ..., seen_sequence: _Optional[int] = ..., claim_first: bool = ..., retry_if_last: bool = ..., prompt_tokens: _Optional[int] = ..., builtin: bool = ..., from_script: bool = ..., permit_sequence: _Optional[int] = ..., elapsed_micros: _Optional[int] = ...) -> None: ...

class BeginStepResponse(_message.Message):
    __slots__ = ("execute", "recorded", "uncertain", "waiting", "catch_up")
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    CATCH_UP_FIELD_NUMBER: _ClassVar[int]
    execute: Attempt
    recorded: Outcome
    uncertain: Uncertain
    waiting: Waiting
    catch_up: bool
    def __init__(self, execute: _Optional[_Union[Attempt, _Mapping]] = ..., recorded: _Optional[_Union[Outcome, _Mapping]] = ..., uncertain: _Optional[_Union[Uncertain, _Mapping]] = ..., waiting: _Optional[_Union[Waiting, _Mapping]] = ..., catch_up: bool = ...) -> None: ...

class Attempt(_message.Message):
    __slots__ = ("attempt", "idempotency_key")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    idempotency_key: str
    def __init__(self, attempt: _Optional[int] = ..., idempotency_key: _Optional[str] = ...) -> None: ...

class Uncertain(_message.Message):
    __slots__ = ("attempt", "idempotency_key", "message")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    idempotency_key: str
    message: str
    def __init__(self, attempt: _Optional[int] = ..., idempotency_key: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Waiting(_message.Message):
    __slots__ = ("due_time", "uncertain")
    DUE_TIME_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_FIELD_NUMBER: _ClassVar[int]
    due_time: _timestamp_pb2.Timestamp
    uncertain: bool
    def __init__(self, due_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., uncertain: bool = ...) -> None: ...

class FinishStepRequest(_message.Message):
    __slots__ = ("lease", "step_id", "result", "error", "interrupted", "uncertain", "audit", "guarded_ending", "not_done", "retry", "attempt", "input_hash", "parent_step_id", "review", "race_winner", "serial", "seen_sequence", "match_hash", "builtin", "permit_sequence", "elapsed_micros", "wants_permit")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    INTERRUPTED_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    GUARDED_ENDING_FIELD_NUMBER: _ClassVar[int]
    NOT_DONE_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    INPUT_HASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    REVIEW_FIELD_NUMBER: _ClassVar[int]
    RACE_WINNER_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    SEEN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MATCH_HASH_FIELD_NUMBER: _ClassVar[int]
    BUILTIN_FIELD_NUMBER: _ClassVar[int]
    PERMIT_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_MICROS_FIELD_NUMBER: _ClassVar[int]
    WANTS_PERMIT_FIELD_NUMBER: _ClassVar[int]
    lease: str
    step_id: str
    result: _value_pb2.Value
    error: _value_pb2.Error
    interrupted: bool
    uncertain: str
    audit: _plan_pb2.Audit
    guarded_ending: GuardedEnding
    not_done: bool
    retry: RetryPolicy
    attempt: int
    input_hash: bytes
    parent_step_id: str
    review: _approval_pb2.ApprovalTerms
    race_winner: str
    serial: int
    seen_sequence: int
    match_hash: bytes
    builtin: bool
    permit_sequence: int
    elapsed_micros: int
    wants_permit: bool
    def __init__(self, lease: _Optional[str] = ..., step_id: _Optional[str] = ..., result: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., interrupted: bool = ..., uncertain: _Optional[str] = ..., audit: _Optional[_Union[_plan_pb2.Audit, _Mapping]] = ..., guarded_ending: _Optional[_Union[GuardedEnding, _Mapping]] = ..., not_done: bool = ..., retry: _Optional[_Union[RetryPolicy, _Mapping]] = ..., attempt: _Optional[int] = ..., input_hash: _Optional[bytes] = ..., parent_step_id: _Optional[str] = ..., review: _Optional[_Union[_approval_pb2.ApprovalTerms, _Mapping]] = ..., race_winner: _Optional[str] = ..., serial: _Optional[int] = ..., seen_sequence: _Optional[int] = ..., match_hash: _Optional[bytes] = ..., builtin: bool = ..., permit_sequence: _Optional[int] = ..., elapsed_micros: _Optional[int] = ..., wants_permit: bool = ...) -> None: ...

class GuardedEnding(_message.Message):
    __slots__ = ("body_end", "error", "may_still_run", "found_no_effect", "reconcile_error")
    BODY_END_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MAY_STILL_RUN_FIELD_NUMBER: _ClassVar[int]
    FOUND_NO_EFFECT_FIELD_NUMBER: _ClassVar[int]
    RECONCILE_ERROR_FIELD_NUMBER: _ClassVar[int]
    body_end: BodyEnd
    error: _value_pb2.Error
    may_still_run: bool
    found_no_effect: bool
    reconcile_error: str
    def __init__(self, body_end: _Optional[_Union[BodyEnd, str]] = ..., error: _Optional[_Union[_value_pb2.Error, _Mapping]] = ..., may_still_run: bool = ..., found_no_effect: bool = ..., reconcile_error: _Optional[str] = ...) -> None: ...

class RetryPolicy(_message.Message):
    __slots__ = ("max_attempts", "initial_delay", "multiplier", "max_delay")
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    INITIAL_DELAY_FIELD_NUMBER: _ClassVar[int]
    MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    MAX_DELAY_FIELD_NUMBER: _ClassVar[int]
    max_attempts: int
    initial_delay: _duration_pb2.Duration
    multiplier: float
    max_delay: _duration_pb2.Duration
    def __init__(self, max_attempts: _Optional[int] = ..., initial_delay: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., multiplier: _Optional[float] = ..., max_delay: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class FinishStepResponse(_message.Message):
    __slots__ = ("state", "message", "sequence", "previous_step_id", "uncertain_reason", "permit")
    STATE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    UNCERTAIN_REASON_FIELD_NUMBER: _ClassVar[int]
    PERMIT_FIELD_NUMBER: _ClassVar[int]
    state: StepState
    message: str
    sequence: int
    previous_step_id: str
    uncertain_reason: str
    permit: Permit
    def __init__(self, state: _Optional[_Union[StepState, str]] = ..., message: _Optional[str] = ..., sequence: _Optional[int] = ..., previous_step_id: _Optional[str] = ..., uncertain_reason: _Optional[str] = ..., permit: _Optional[_Union[Permit, _Mapping]] = ...) -> None: ...

class Permit(_message.Message):
    __slots__ = ("sequence", "ttl_millis", "key_seed")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TTL_MILLIS_FIELD_NUMBER: _ClassVar[int]
    KEY_SEED_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    ttl_millis: int
    key_seed: bytes
    def __init__(self, sequence: _Optional[int] = ..., ttl_millis: _Optional[int] = ..., key_seed: _Optional[bytes] = ...) -> None: ...

class AwaitStepRequest(_message.Message):
    __slots__ = ("lease", "step_id")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    lease: str
    step_id: str
    def __init__(self, lease: _Optional[str] = ..., step_id: _Optional[str] = ...) -> None: ...

class AwaitStepResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReadOutcomesRequest(_message.Message):
    __slots__ = ("lease", "from_sequence", "through_sequence")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    FROM_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    THROUGH_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    from_sequence: int
    through_sequence: int
    def __init__(self, lease: _Optional[str] = ..., from_sequence: _Optional[int] = ..., through_sequence: _Optional[int] = ...) -> None: ...

class ReadOutcomesResponse(_message.Message):
    __slots__ = ("steps", "next_sequence", "effect_step_ids")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EFFECT_STEP_IDS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[RecordedStep]
    next_sequence: int
    effect_step_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, steps: _Optional[_Iterable[_Union[RecordedStep, _Mapping]]] = ..., next_sequence: _Optional[int] = ..., effect_step_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class RecordedStep(_message.Message):
    __slots__ = ("step_id", "kind", "input_hash", "parent_step_id", "outcome", "call_id", "match_hash", "sequence", "begin_sequence", "seen_sequence", "body_step_id", "unbound", "removed")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    INPUT_HASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    MATCH_HASH_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BEGIN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SEEN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BODY_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    UNBOUND_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    kind: StepKind
    input_hash: bytes
    parent_step_id: str
    outcome: Outcome
    call_id: str
    match_hash: bytes
    sequence: int
    begin_sequence: int
    seen_sequence: int
    body_step_id: str
    unbound: bool
    removed: bool
    def __init__(self, step_id: _Optional[str] = ..., kind: _Optional[_Union[StepKind, str]] = ..., input_hash: _Optional[bytes] = ..., parent_step_id: _Optional[str] = ..., outcome: _Optional[_Union[Outcome, _Mapping]] = ..., call_id: _Optional[str] = ..., match_hash: _Optional[bytes] = ..., sequence: _Optional[int] = ..., begin_sequence: _Optional[int] = ..., seen_sequence: _Optional[int] = ..., body_step_id: _Optional[str] = ..., unbound: bool = ..., removed: bool = ...) -> None: ...

class Claim(_message.Message):
    __slots__ = ("step_id", "kind", "attempt", "input_hash", "parent_step_id", "begin_unix_nanos", "begin_sequence", "rearmed", "generation", "idempotency_key", "memory_target", "match_hash", "input_fields", "call_site", "seen_sequence", "out_of_order", "builtin")
    STEP_ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    INPUT_HASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_ID_FIELD_NUMBER: _ClassVar[int]
    BEGIN_UNIX_NANOS_FIELD_NUMBER: _ClassVar[int]
    BEGIN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    REARMED_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_TARGET_FIELD_NUMBER: _ClassVar[int]
    MATCH_HASH_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELDS_FIELD_NUMBER: _ClassVar[int]
    CALL_SITE_FIELD_NUMBER: _ClassVar[int]
    SEEN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_ORDER_FIELD_NUMBER: _ClassVar[int]
    BUILTIN_FIELD_NUMBER: _ClassVar[int]
    step_id: str
    kind: StepKind
    attempt: int
    input_hash: bytes
    parent_step_id: str
    begin_unix_nanos: int
    begin_sequence: int
    rearmed: bool
    generation: int
    idempotency_key: str
    memory_target: bytes
    match_hash: bytes
    input_fields: bytes
    call_site: _replay_pb2.CallSite
    seen_sequence: int
    out_of_order: bool
    builtin: bool
    def __init__(self, step_id: _Optional[str] = ..., kind: _Optional[_Union[StepKind, str]] = ..., attempt: _Optional[int] = ..., input_hash: _Optional[bytes] = ..., parent_step_id: _Optional[str] = ..., begin_unix_nanos: _Optional[int] = ..., begin_sequence: _Optional[int] = ..., rearmed: bool = ..., generation: _Optional[int] = ..., idempotency_key: _Optional[str] = ..., memory_target: _Optional[bytes] = ..., match_hash: _Optional[bytes] = ..., input_fields: _Optional[bytes] = ..., call_site: _Optional[_Union[_replay_pb2.CallSite, _Mapping]] = ..., seen_sequence: _Optional[int] = ..., out_of_order: bool = ..., builtin: bool = ...) -> None: ...
