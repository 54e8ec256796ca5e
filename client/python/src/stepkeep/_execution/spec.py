"""The specification of a step: everything about it except its ID."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.duration_pb2 import Duration

from stepkeep import _pb as pb
from stepkeep._failure import Outcome, Retry, result_of
from stepkeep._runtime.drive import Operation
from stepkeep._values.digest import Arguments, arguments_of, exact_hash, may_have_lost
from stepkeep._values.value import ANY, Codec, Value

_EFFECTS = (pb.STEP_KIND_GUARDED, pb.STEP_KIND_START_CHILD, pb.STEP_KIND_WRITE_MEMORY)

# The match hash of a step whose input really contains U+FFFD. Release 0.1.0 hashed only the JSON, in which half a
# surrogate pair also becomes U+FFFD. So a record without this mark may belong to an input with such a half.
LITERAL_MARK = b"literal"


@dataclass(kw_only=True)
class Spec:
    kind: pb.StepKind = pb.STEP_KIND_PLAIN
    body: Callable[[], Any] | None = None
    # An operation that asks the sidecar something. It replaces the body.
    question: Callable[[], Operation[Any]] | None = None
    codec: Codec = ANY
    # A function that turns the body's result into an outcome. It replaces the codec.
    convert: Callable[[Any], Outcome] | None = None
    # The canonical JSON of what the step acts on.
    input: bytes | None = None
    # The values that `input` and `action` were made of, if they may have text that JSON cannot hold.
    given_input: Any = None
    given_action: Any = None
    reconcile: Callable[[], Any] | None = None
    retry: Retry | None = None
    timeout: Duration | None = None
    # The wait or the gate, as BeginStep takes it.
    request: pb.BeginStepRequest | None = None
    # A value that is sent only if the step is not replayed, and the field of `request` that it goes in.
    payload: tuple[Value, pb.Value] | None = None
    # The canonical JSON of the action to approve.
    action: bytes | None = None
    review: pb.ApprovalTerms | None = None
    race_winner: str = ""
    # Whether the step is a map or a race. Its input is then only its size, which does not identify it.
    fans_out: bool = False
    is_race: bool = False
    # Whether calls of this name are interchangeable, so that they may overlap and are matched in order.
    follows_order: bool = False
    # Whether it is one try of a request that a library may repeat.
    is_model_call: bool = False
    # Whether its body is this package's own.
    has_own_body: bool = False
    # Whether the step continues when the workflow's own code cancels it, as a checkpoint does.
    outlasts_cancel: bool = False
    # Extra details to record if the step is cut off, and an operation to run before its outcome is delivered.
    cut_off_details: dict[str, Callable[[], Any]] = field(default_factory=dict)
    before_hand_over: Callable[[Any, Outcome], Operation[None]] | None = None

    @property
    def is_builtin(self) -> bool:
        """Whether it runs none of the user's code, other than in steps of their own."""
        return self.has_own_body or self.is_model_call or self.fans_out or self.question is not None

    def __post_init__(self) -> None:
        self.guarded = self.kind == pb.STEP_KIND_GUARDED
        self.is_effect = self.kind in _EFFECTS
        has_wait = self.request is not None and self.request.HasField("wait")
        self.waits = bool(has_wait or self.action or self.review is not None)
        self._arguments: Arguments | None = None

        self._json_hash = self.input_hash = self.bound_hash = self.match_hash = b""
        # If the JSON lost half a surrogate pair, this is the bound hash of that JSON alone.
        self.lossy_hash = b""
        if self.input is not None or self.action is not None:
            self._hash()

    def _hash(self) -> None:
        if self.input is not None:
            self._json_hash = self.input_hash = hashlib.sha256(self.input).digest()
        if may_have_lost(self.input) or may_have_lost(self.action):
            exact = exact_hash(self._json_hash, self.given_input, self.given_action)
            if exact:
                self.input_hash = exact
                self.lossy_hash = self._bound(self._json_hash)
            else:
                self.match_hash = LITERAL_MARK
        self.bound_hash = self._bound(self.input_hash)

    def _bound(self, input_hash: bytes) -> bytes:
        if self.action is None:
            return input_hash
        return hashlib.sha256(input_hash + hashlib.sha256(self.action).digest()).digest()

    def adopt_lossy_hash(self) -> None:
        self.input_hash = self._json_hash
        self.bound_hash = self.lossy_hash

    def arguments(self) -> Arguments:
        """Digests the body's arguments. That costs time, so it is done only for a call that may need it."""
        if self._arguments is None:
            self._arguments = Arguments(b"", [None]) if self.body is None else arguments_of(self.body)
        return self._arguments

    def outcome_of(self, result: Any) -> Outcome:
        """Encodes a body's result. The SDK's own bodies may return a ready-made outcome."""
        if self.convert is not None:
            return self.convert(result)
        return result if isinstance(result, Outcome) else result_of(self.codec, result, guarded=self.guarded)
