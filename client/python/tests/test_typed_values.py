"""An annotated result equals what the body returned, type included."""

import dataclasses
import json
import math
import random
import subprocess
import sys
import threading
import types
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import anthropic.types
import openai.types.chat
import openai.types.responses
import pydantic
import pytest
import typed_values
from apis import Effect, Leave
from test_waits import decide
from typed_values import CASES, NO, STOLEN, Approved, Declined, Fee, File, Fraud, Money, Patch, Price, Size, picture

import stepkeep
from stepkeep import _limit
from stepkeep import _pb as pb
from stepkeep._runtime.drive import block
from stepkeep._values import hints as _hints
from stepkeep._values.value import ANY, Unfit, Value, codec


def trip(value, written, read=None, **options):
    return codec("it", read or written).decode(codec("it", written).encode(value), **options)


@pytest.mark.parametrize("name", CASES)
def test_a_value_comes_back_as_it_was(name):
    kind, value = CASES[name]
    assert picture(trip(value, kind)) == picture(value)


def test_results_are_the_same_on_a_first_run_and_in_a_new_process(client, sidecar):
    def cut_short():
        assert typed_values.differences(lambda name: CASES[name][1]) == []
        raise Leave

    with pytest.raises(Leave):
        client.execute("typed", cut_short)
    command = [sys.executable, typed_values.__file__, sidecar.address, "typed"]
    replay = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (replay.stdout, replay.stderr) == ("[]\n", "")


def nested(chance, depth):
    """Returns a random annotation, and a value of it."""
    if depth == 0:
        return chance.choice(list(CASES.values()))
    (kind, value), (other, second) = nested(chance, depth - 1), nested(chance, chance.randrange(depth))
    name = f"Made{chance.getrandbits(32)}"
    match chance.randrange(5):
        case 0:
            return list[kind | other if isinstance(kind, type) and isinstance(other, type) else kind], [value, value]
        case 1:
            return tuple[kind, other], (value, second)
        case 2:
            return dict[int, kind], {1: value}
        case 3:
            base = dataclasses.make_dataclass(name, [("a", kind)])
            return base, dataclasses.make_dataclass(name + "Sub", [("b", other)], bases=(base,))(value, second)
    model = pydantic.create_model(name, a=(kind, ...), b=(other, None))
    return model, model.model_construct(a=value)


@pytest.mark.parametrize("seed", range(4))
def test_values_come_back_however_they_are_nested(seed):
    chance = random.Random(seed)
    for _ in range(25):
        kind, value = nested(chance, 3)
        assert picture(trip(value, kind)) == picture(value)


def test_the_json_is_what_other_languages_read():
    assert json.loads(codec("it", Patch).encode(typed_values.patch()).data) == {
        "fullName": None,
        "homePhone": None,
        "until": "2027-01-01",
    }
    assert codec("it", File).encode(File(text=b"a")).data == b'{"text":"a","data":""}'
    assert codec("it", File).encode(File(text=b"\xfb\xff")).data == b'{"text":"+/8=","data":""}'


def test_hints_are_left_out_or_small_for_ordinary_values():
    assert ANY.encode({"a": [1, "b"]}).hints == codec("it", dict[str, list[int]]).encode({"a": [1]}).hints == b""
    assert len(codec("it", list[Declined]).encode([NO] * 5000).hints) < 100
    assert len(codec("it", list[Declined]).encode([NO, STOLEN] * 2500).hints) < 300


@pytest.mark.parametrize("hints", [b"", b'{"of":"another SDK"}', codec("it", Price).encode(Price(cents=9)).hints])
def test_a_record_without_its_own_hints_is_validated(hints):
    assert codec("it", Price).decode(Value(b'{"cents":5}', True, hints)).cents == 500


def test_what_is_not_yet_of_the_annotated_type_is_validated_once():
    assert trip([{"cents": 5}, Price(cents=5)], tuple[Price, ...]) == (Price(cents=5),) * 2
    assert trip({"a": {"cents": 5}, "b": Price(cents=5)}, Any, dict[str, Price]) == dict.fromkeys("ab", Price(cents=5))
    assert trip([Price(cents=5)], Any, Annotated[list[Price], pydantic.Field(min_length=1)]) == [Price(cents=5)]
    assert trip(dataclasses.make_dataclass("Order", ["cents"])(5), Any, Price) == Price(cents=5)


def test_a_step_with_no_annotation_gives_plain_json():
    assert trip([STOLEN, (1,)], Any) == trip([STOLEN, (1,)], tuple[Declined, Any] | list[Any], Any)
    assert trip([STOLEN, (1,)], Any) == [{"ref": "s", "since": "2026-01-02"}, [1]]


def model(name="Price", **fields):
    return pydantic.create_model(name, **fields)


def test_changed_code_reads_a_record_that_still_fits():
    doubled = Annotated[int, pydantic.AfterValidator(lambda n: n * 2)]
    grown = trip(Price(cents=5), Price, model(cents=doubled, tags=(list[str], ["new"])))
    assert (grown.cents, grown.tags, grown.model_fields_set) == (500, ["new"], {"cents"})
    assert trip(Price(cents=5), Price, model("Renamed", cents=doubled) | None).cents == 500
    assert trip(Price(cents=5), Price, model(amount=(doubled, pydantic.Field(alias="cents")))).amount == 500
    assert trip(NO, Declined, Approved | Declined) == NO
    assert trip(Approved(ref="big"), Approved, model(ref=Size)).ref is Size.BIG
    added = dataclasses.make_dataclass("Fee", [("cents", int), ("unit", str, "USD")])
    assert trip(Fee(5), Fee, added) == added(500)


@pytest.mark.parametrize(
    ("value", "written", "read", "named"),
    [
        (Price(cents=5), Price, model(cents=int, unit=str), "unit"),
        (Price(cents=5), Price, model(), "cents"),
        (Price(cents=5), Price, model(cents=str), "cents"),
        (Price(cents=5), Price, model(cents=Annotated[int, pydantic.Field(lt=0)]), "cents"),
        (NO, Declined, model(ref=Literal["yes"]), "ref"),
        (NO, Approved | Declined, Approved, "Declined"),
        ([Fraud(ref="f")], list[Declined], list[model("Declined", ref=str)], "Fraud"),
        (NO, Declined, int, "int"),
        ([Decimal(1)], list[Decimal], list[date], "date"),
    ],
)
def test_a_record_that_no_longer_fits_is_refused_by_name(value, written, read, named):
    with pytest.raises(Unfit, match=named):
        trip(value, written, read)


def test_hints_choose_only_among_classes_that_the_annotation_reaches():
    document = b'{"ref":"x"}'
    for name in ("typed_values:Approved", "this:Approved"):
        forged = _hints.pack(_hints.Hints([("record", name, _hints.CHOSEN, [["ref", 0]])], 1, True), document)
        with pytest.raises(Unfit, match="Approved"):
            codec("it", Declined).decode(Value(document, True, forged))
    assert "this" not in sys.modules


class Login(pydantic.BaseModel):
    token: pydantic.SecretStr


class Purse(pydantic.BaseModel, arbitrary_types_allowed=True):
    money: Money


@pytest.mark.parametrize(
    ("kind", "named"), [(list[Login], "Login.token"), (Purse | None, "Purse.money"), (Callable[[], int], "Callable")]
)
async def test_a_type_that_cannot_be_recorded_is_refused_before_the_body(sk, kind, named):
    effect = Effect()

    async def workflow():
        with pytest.raises(stepkeep.Invalid, match=named):
            await sk.run("step", effect, result_type=kind)

    await sk.execute(workflow)
    assert effect.count == 0


class Session(pydantic.BaseModel):
    ref: str
    _handle: Any = None
    _api_key: str = ""


def session(**private):
    made = Session(ref="ch_1")
    made.__pydantic_private__.update(private)
    return made


@pytest.mark.parametrize(
    ("result", "kind", "named"),
    [
        ({"ref": "ch_1", "verdict": NO}, dict[str, Any], "verdict: it holds a Declined"),
        (session(_handle=threading.Lock()), Session, "_handle is a lock"),
        (session(_api_key="sk-123"), Session, "_api_key"),
        ({"ref": "ch_1", "socket": object()}, dict, "socket"),
        ({"ref": "ch_1", "pin": pydantic.SecretStr("sk-123")}, dict, "pin is a secret"),
        (types.SimpleNamespace(ref="ch_1", api_key="sk-123"), Any, "SimpleNamespace"),
        ({"ref": "ch_1", "score": math.nan}, Any, "nan"),
    ],
)
def test_a_guarded_result_that_cannot_come_back_is_recorded_and_parks(client, request, result, kind, named):
    effect, workflow_id = Effect(result), request.node.name
    for _ in range(2):
        with pytest.raises(stepkeep.Parked, match=named):
            client.execute(workflow_id, lambda: stepkeep.run("pay", effect, at_most_once=True, result_type=kind))
    step = block(client._connection.call(pb.GetStepRequest(workflow_id=workflow_id, step_id="pay")))
    assert effect.count == 1
    assert b'"ref":"ch_1"' in step.SerializeToString()
    assert b"sk-123" not in step.SerializeToString()


async def test_a_guarded_result_makes_the_trip_if_hints_hold_what_json_cannot(sk):
    async def workflow():
        return await sk.run("pay", lambda: {"ref": "ch_1", "limit": math.inf}, at_most_once=True, result_type=dict)

    assert await sk.twice(workflow) == [{"ref": "ch_1", "limit": math.inf}] * 2


def test_a_guarded_result_past_the_limit_parks(client, monkeypatch):
    monkeypatch.setattr(_limit, "VALUE", 100)
    with pytest.raises(stepkeep.Parked, match="over the limit of 100"):
        client.execute("too-large", lambda: stepkeep.run("pay", lambda: "a" * 200, at_most_once=True))


def test_hints_past_their_limit_are_refused_by_name_and_the_json_is_kept():
    noise = random.Random(0).randbytes(_hints.LIMIT * 2).hex()
    encoded = codec("it", Session).encode(session(_handle=noise))
    assert ANY.decode(encoded) == {"ref": "ch_1"}
    with pytest.raises(Unfit, match="over the limit"):
        codec("it", Session).decode(encoded)


async def test_a_large_value_keeps_its_hints(sk):
    large = Declined(ref="a" * 600_000)

    async def workflow():
        return await sk.run("large", lambda: large, result_type=Approved | Declined)

    assert await sk.twice(workflow) == [large, large]


CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CHOICE = {"index": 0, "finish_reason": "unheard_of", "message": {"role": "assistant", "tool_calls": [CALL], "new": [1]}}
OUTPUT = [{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}, {"type": "unheard_of", "id": "x"}]
BLOCKS = [{"type": "text", "text": "hi"}, {"type": "tool_use", "id": "t", "name": "f", "input": {"a": [1]}}]


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (openai.types.chat.ChatCompletion, {"id": "1", "choices": [CHOICE], "created": 1}),
        (openai.types.responses.Response, {"id": "1", "output": OUTPUT, "created_at": 1, "tools": []}),
        (anthropic.types.Message, {"id": "1", "role": "assistant", "content": BLOCKS, "usage": {"input_tokens": 1}}),
    ],
)
def test_a_model_library_sends_back_what_it_received(kind, reply):
    received = kind.construct(**reply)  # as the library does, with no validation
    received._request_id = "req_1"
    again = trip(received, kind)
    assert (again, again._request_id, picture(again)) == (received, "req_1", picture(received))
    assert again.to_dict(warnings=False) == reply


async def test_a_race_gives_the_type_of_its_winner(sk):
    async def declined() -> Approved | Declined:
        return STOLEN

    async def untyped():
        return NO

    async def never():
        await sk.receive("never", object)

    async def workflow():
        return [await sk.race("typed", declined, never), await sk.race("untyped", untyped, never)]

    assert await sk.twice(workflow) == [[(0, STOLEN), (0, {"ref": "no"})]] * 2


async def test_a_loop_keeps_the_type_of_its_state(sk):
    async def turn(state: list[Price | Approved | Declined]):
        return stepkeep.Done(state) if len(state) == 3 else [*state, STOLEN]

    async def workflow():
        return await sk.loop("turns", [Price(cents=5)], turn)

    assert await sk.twice(workflow) == [[Price(cents=5), STOLEN, STOLEN]] * 2


def test_inputs_signals_results_and_checkpoints_keep_their_types(client, meanwhile):
    def child(price: Price):
        return [price, stepkeep.receive("verdict", Approved | Declined)]

    def parent() -> list[Price | Approved | Declined]:
        started = stepkeep.start_child("child", "typed-child", Price(cents=5))
        client.signal(started.workflow_id, "verdict", STOLEN, dedup_id="once")
        return stepkeep.child_result(started, list[Price | Approved | Declined])

    worker = stepkeep.Worker(client)
    worker.register("typed-child", child)
    meanwhile(worker.serve)
    try:
        assert [client.execute("typed-parent", parent) for _ in range(2)] == [[Price(cents=5), STOLEN]] * 2
    finally:
        worker.stop()
    client.save_checkpoint("typed-state", [Price(cents=5), NO])
    assert client.load_checkpoint("typed-state", list[Price | Approved | Declined]).state == [Price(cents=5), NO]


async def test_a_reviewed_result_keeps_its_hints_unless_it_is_edited(sk, meanwhile):
    async def workflow():
        price = Effect(Price(cents=5))
        return [await sk.run(name, price, result_type=Price, review=stepkeep.Review()) for name in ("kept", "edited")]

    meanwhile(lambda: (decide(sk), decide(sk, answer='{"cents": 6}')))
    assert await sk.twice(workflow) == [[Price(cents=5), Price(cents=6)]] * 2


def test_a_finished_workflow_gives_plain_json_where_any_hides_a_class(client):
    def workflow() -> dict[str, Any]:
        return {"verdict": NO, "on": date.min}

    assert client.execute("lenient", workflow) == {"verdict": {"ref": "no"}, "on": date.min}
