"""A step's error matches the class that the body raised, on the first run and on a replay."""

import asyncio
import concurrent.futures
import copy
import enum
import errno
import json
import pickle
import sys
import traceback
import urllib.error
from dataclasses import dataclass
from decimal import Decimal

import httpx2
import openai
import pydantic
import pytest
from apis import Effect

import stepkeep
from stepkeep import _pb as pb
from stepkeep._failure import chain, record, recorded_error


class Reason(enum.Enum):
    FUNDS = 1


class PaymentError(Exception):
    pass


class CardDeclined(PaymentError, LookupError):
    made = 0

    def __init__(self, amount, *, code):
        super().__init__(f"declined: {amount}")
        CardDeclined.made += 1
        self.amount, self.code, self.reason, self.attempts = amount, code, Reason.FUNDS, [1]


class Slotted(Exception):
    __slots__ = ("reply", "status")

    def __init__(self, status):
        self.status, self.reply = status, {"after": 3}

    def __init_subclass__(cls):
        raise TypeError("it is final")

    @property
    def after(self):
        return self.reply["after"]


@dataclass(frozen=True)
class Frozen(Exception):
    order: int


class Refused(stepkeep.NotDone):
    def __init__(self, bank):
        super().__init__("refused", code="refused", details={"bank": bank}, permanent=True)
        self.bank = bank


class Careless(stepkeep.Failure):
    def __init__(self, bank):
        self.bank = bank


def raised_by(fn):
    try:
        fn()
    except Exception as error:
        return error


def trip(error):
    return recorded_error("step", pb.Error.FromString(record(error).SerializeToString()))


async def caught_twice(sk, error, **options):
    effect = Effect(error)

    async def workflow():
        with pytest.raises(stepkeep.StepError) as raised:
            await sk.run("step", effect, **options)
        return raised.value

    caught = await sk.twice(workflow)
    assert effect.count == 1
    return caught


async def test_an_error_keeps_its_classes_and_scalar_fields(sk):
    original = CardDeclined(Decimal("5.10"), code="funds")
    made = CardDeclined.made
    for error in await caught_twice(sk, original):
        assert isinstance(error, CardDeclined)
        assert (error.amount, error.code, error.reason) == (Decimal("5.10"), "funds", Reason.FUNDS)
        assert (error.step_id, str(error), error.args) == ("step", 'step "step" failed: declined: 5.10', original.args)
        with pytest.raises(AttributeError, match="only scalar fields"):
            _ = error.attempts
    assert CardDeclined.made == made


@pytest.mark.parametrize(
    ("original", "fields"),
    [
        (Slotted(429), {"status": 429, "after": 3}),
        (Frozen(7), {"order": 7}),
        (KeyError("user"), {"args": ("user",), "code": "", "details": None}),
        (OSError(errno.ENOENT, "gone", "/a"), {"errno": errno.ENOENT, "strerror": "gone", "filename": "/a"}),
        (Refused("b"), {"bank": "b", "code": "refused", "details": {"bank": "b"}, "permanent": True}),
        (Careless("b"), {"bank": "b", "code": ""}),
        (raised_by(lambda: json.loads("[")), {"pos": 1}),
        (raised_by(b"\xff".decode), {"encoding": "utf-8", "start": 0}),
        (raised_by(lambda: pydantic.TypeAdapter(int).validate_python("a")), {"title": "int"}),
        (urllib.error.HTTPError("http://a", 404, "Not Found", None, None), {"code": 404, "reason": "Not Found"}),
        (stepkeep.Conflict("taken"), {"code": "conflict"}),
        (SyntaxError("bad", ("f.py", 1, 2, "x")), {"lineno": 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_class_of_error_is_rebuilt(original, fields):
    rebuilt = trip(original)
    for error in (rebuilt, trip(rebuilt), copy.copy(rebuilt), pickle.loads(pickle.dumps(rebuilt))):
        assert isinstance(error, type(original))
        assert isinstance(error, stepkeep.StepError)
        assert {name: getattr(error, name) for name in fields} == fields
        assert type(original).__name__ in "".join(traceback.format_exception(error))


async def test_a_local_class_matches_in_each_execution(sk):
    def define():
        class Local(Exception):
            pass

        return Local

    async def workflow():
        mine = define()
        others = [define() for _ in range(100)]  # as other executions would
        try:
            await sk.run("step", Effect(mine()))
        except mine:
            return len(others)

    assert await sk.twice(workflow) == [100, 100]


async def test_causes_and_the_members_of_a_group_are_kept(sk):
    declined = CardDeclined(1, code="funds")
    declined.__cause__ = ConnectionResetError(errno.ECONNRESET, "reset")
    group = ExceptionGroup("both", [declined, ExceptionGroup("inner", [KeyError("a")])])
    group.__cause__ = ValueError("why")
    for error in await caught_twice(sk, group):
        assert isinstance(error.__cause__, ValueError)
        matched = []
        try:
            raise error
        except* CardDeclined as some:
            matched.append(some.exceptions[0].__cause__.errno)
        except* KeyError as some:
            matched.append(some.exceptions[0].exceptions[0].step_id)
        assert matched == [errno.ECONNRESET, "step"]
        assert list(chain(error)) == [error]


def test_a_large_error_is_cut_to_the_limits_and_keeps_each_class():
    large = ValueError("é" * 9000)
    vars(large).update({f"field{i}": "\udcff" * 2000 for i in range(100)})
    assert sum(link.ByteSize() for link in record(ExceptionGroup("all", [large] * 40)).chain) <= 64 << 10
    group = ExceptionGroup("all", [*(ValueError(i) for i in range(40)), KeyError()])
    assert len(record(group).chain) == 16
    assert trip(group).subgroup(KeyError)


async def test_an_error_keeps_its_class_through_an_enclosing_step_and_the_workflow(sk):
    async def outer():
        await sk.run("inner", Effect(CardDeclined(1, code="funds")))

    async def workflow():
        await sk.run("outer", outer)

    for _ in range(2):
        with pytest.raises(stepkeep.WorkflowError) as raised:
            await sk.execute(workflow)
        assert isinstance(raised.value.cause, CardDeclined)
        assert (raised.value.cause.step_id, raised.value.cause.amount) == ("outer", 1)


async def test_a_nested_not_done_does_not_let_the_step_around_it_run_again(sk):
    charges = []

    async def outer():
        charges.append(1)
        await sk.run("inner", Effect(stepkeep.NotDone("refused")))

    async def workflow():
        with pytest.raises(stepkeep.NotDone):
            await sk.run("outer", outer, at_most_once=True, retry=stepkeep.Retry(initial_delay=0))

    await sk.execute(workflow)
    assert charges == [1]


def test_credentials_and_requests_are_not_recorded():
    request = httpx2.Request("POST", "https://u:sk-one@a.test/?api_key=sk-two", headers={"x-key": "sk-three"})
    response = httpx2.Response(429, request=request)
    limited = openai.RateLimitError("slow down", response=response, body={"code": "rate_limit", "echo": "sk-four"})
    limited.__cause__ = raised_by(response.raise_for_status)
    own = PaymentError("bad key sk-five", "sk-six")
    vars(own).update(api_key="sk-five", auth=own.args[1], header="Bearer sk-seven", idempotency_key="k1")
    assert b"sk-" not in record(limited).SerializeToString() + record(own).SerializeToString()
    error = trip(limited)
    assert isinstance(error, openai.RateLimitError)
    assert isinstance(error.__cause__, httpx2.HTTPStatusError)
    assert (error.status_code, error.code, error.__cause__.status_code) == (429, "rate_limit", 429)
    assert (trip(own).api_key, trip(own).idempotency_key) == ("[hidden]", "k1")


@pytest.mark.parametrize(
    "original",
    [stepkeep.Uncertain("x"), stepkeep.LeaseLost("x"), concurrent.futures.CancelledError(), StopIteration()],
    ids=repr,
)
def test_a_rebuilt_error_is_never_a_halt_or_a_cancellation(original):
    original.__cause__ = asyncio.CancelledError()
    error = trip(original)
    assert not isinstance(error, type(original))
    assert error.__cause__ is None


@pytest.mark.parametrize(
    "types", [["TypeError", "Error"], ["*fs.PathError"], ["this:Error"], ["builtins:KeyboardInterrupt"], []], ids=str
)
def test_an_unknown_class_gives_a_plain_step_error(types):
    link = pb.ErrorLink(types=types, message="m", fields_json='{"code":"ENOENT","__class__":1}')
    error = recorded_error("step", pb.Error(code="c", message="m", chain=[link]))
    assert (type(error), error.code, error.message) == (stepkeep.StepError, "c", "m")
    assert "this" not in sys.modules


def test_a_class_that_has_moved_matches_and_one_that_is_gone_leaves_its_bases():
    recorded = record(CardDeclined(1, code="funds"))
    recorded.chain[0].types[0] = "__main__:CardDeclined"
    assert isinstance(recorded_error("step", recorded), CardDeclined)
    recorded.chain[0].types[0] = "test_errors:Gone"
    error = recorded_error("step", recorded)
    assert [isinstance(error, cls) for cls in (CardDeclined, PaymentError, LookupError)] == [False, True, True]
