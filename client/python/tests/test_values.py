import functools
import json
import math
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import grpc
import pydantic
import pytest
from apis import Effect, Leave

import stepkeep
from stepkeep import _limit
from stepkeep._errors import Unavailable
from stepkeep._execution import spec as _spec
from stepkeep._execution.spec import Spec
from stepkeep._transport.link import from_status
from stepkeep._values.value import canonical_json

VECTORS = json.loads((Path(__file__).parents[3] / "proto/vectors.json").read_text())


@dataclass
class Line:
    cents: int
    at: datetime
    raw: bytes
    tags: tuple[str, ...] = ()


class Order(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")
    total: Decimal = Decimal(0)
    score: float | None = None
    extra: dict = {}


LINE = Line(2**64 + 1, datetime(2026, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=9))), b"\xff\x00", ("a",))
ORDER = Order(orderId=9007199254740993, total=Decimal("0.10"))


async def test_results_come_back_as_their_annotated_type(sk):
    def line() -> Line:
        return LINE

    def orders(count) -> "dict[int, list[Order]]":
        return {1: [ORDER] * count}

    async def workflow():
        return [
            await sk.run("line", line),
            await sk.run("orders", functools.partial(orders, 2)),
            await sk.run("explicit", lambda: ORDER, result_type=Order | None),
            await sk.run("untyped", lambda: {1: (2**80, 1.0, "\0\udcff"), "\udcff": None}),
            await sk.run("raw", lambda: b"\xff"),
            await sk.run("empty", lambda: b"", result_type=bytes),
        ]

    untyped = {"1": [2**80, 1.0, "\0\ufffd"], "\ufffd": None}
    assert await sk.twice(workflow) == [[LINE, {1: [ORDER, ORDER]}, ORDER, untyped, b"\xff", b""]] * 2


@pytest.mark.parametrize(
    "result",
    [
        math.nan,
        [math.inf],
        Order(orderId=1, score=math.nan),
        Order(orderId=1, extra={"a": math.nan}),
        pydantic.SecretStr("token"),
        {1: "a", "1": "b"},
        object(),
    ],
)
async def test_a_result_that_cannot_be_recorded_is_a_recorded_failure(sk, result):
    effect = Effect(result)

    async def workflow():
        with pytest.raises(stepkeep.StepError) as raised:
            await sk.run("step", effect)
        return raised.value.code

    assert (await sk.twice(workflow), effect.count) == (["unencodable"] * 2, 1)


@pytest.mark.parametrize(
    ("recorded", "kind"),
    [("1", int), (2**53 + 1, float), (None, str), ({"orderId": 1, "lost": 2}, Order), (b"a", str), ("", bytes)],
)
def test_a_record_of_another_type_parks_the_workflow_and_is_kept(client, request, recorded, kind):
    effect = Effect(recorded)
    with pytest.raises(stepkeep.Mismatch, match='step "step"'):
        client.execute(request.node.name, lambda: stepkeep.run("step", effect, result_type=kind))
    assert client.execute(request.node.name, lambda: stepkeep.run("step", effect)) == recorded
    assert effect.count == 1


async def test_large_values_replay_and_one_past_the_limit_is_a_failure(sk, monkeypatch):
    monkeypatch.setattr(_limit, "VALUE", 5_000_000)
    data, text, over = Effect(bytes(5_000_000)), Effect("é" * 400_000), Effect(bytes(5_000_001))

    async def workflow():
        with pytest.raises(stepkeep.StepError, match="5000001 bytes, over the limit of 5000000"):
            await sk.run("over", over)
        return await sk.run("data", data) == data.answers[0] and await sk.run("text", text) == text.answers[0]

    assert await sk.twice(workflow) == [True, True]
    assert (data.count, text.count, over.count) == (1, 1, 1)


class PaidOrder(Order):
    charge: str


def test_a_subclass_is_recorded_whole(client):
    def pay() -> list[Order]:
        return [PaidOrder(orderId=1, charge="ch_1")]

    def leave():
        assert stepkeep.run("pay", pay) == pay()
        raise Leave

    with pytest.raises(Leave):
        client.execute("subclass", leave)
    assert client.execute("subclass", lambda: stepkeep.run("pay", list))[0]["charge"] == "ch_1"


async def test_an_iterator_runs_inside_its_step_and_a_generator_function_is_refused(sk):
    def generate():
        yield 1

    async def workflow():
        with pytest.raises(stepkeep.Invalid, match="generator"):
            await sk.run("eager", functools.partial(generate))
        return await sk.run("lazy", lambda: (stepkeep.current_step().id for _ in range(2)))

    assert await sk.execute(workflow) == ["lazy", "lazy"]


def test_input_hashes_match_the_vectors():
    for vector in VECTORS["input_hashes"]:
        value = json.loads(vector["json"])
        assert canonical_json("it", value).decode() == vector["canonical"]
        assert Spec(input=canonical_json("it", value)).input_hash.hex() == vector["sha256"]


def test_bound_hashes_match_the_vectors():
    for vector in VECTORS["bound_hashes"]:
        given = canonical_json("it", json.loads(vector["input"])) if "input" in vector else None
        spec = Spec(input=given, action=canonical_json("it", json.loads(vector["action"])))
        assert spec.bound_hash.hex() == vector["sha256"]


def test_bytes_in_an_input_are_hashed_as_standard_base64():
    assert canonical_json("it", b"\xfb\xff") == b'"+/8="'
    assert canonical_json("it", {"a": [b"\xfb\xff"]}) == b'{"a":["+/8="]}'


def test_the_statuses_that_are_resent_match_the_vectors():
    def is_resent(name):
        error = grpc.aio.AioRpcError(grpc.StatusCode[name], grpc.aio.Metadata(), grpc.aio.Metadata(), "from a proxy")
        return isinstance(from_status(error), Unavailable)

    statuses = VECTORS["statuses"]
    assert list(filter(is_resent, statuses["resent"] + statuses["final"])) == statuses["resent"]


@pytest.mark.parametrize("shape", [str, lambda text: {"paths": [1, text]}, lambda text: {text: 1}])
async def test_inputs_that_json_cannot_tell_apart_each_get_their_own_result(sk, shape):
    texts = ["\ufffd", "\udcff", "\udcfe"]

    async def workflow():
        texts.reverse()
        return {text: await sk.run("pay", Effect(ord(text)), input=shape(text), at_most_once=True) for text in texts}

    assert await sk.twice(workflow) == [{text: ord(text) for text in texts}] * 2


async def test_a_workflows_input_is_bound_by_half_a_surrogate_pair(sk):
    async def workflow(text):
        return ord(text)

    assert [await sk.execute(workflow, "\udcff") for _ in range(2)] == [0xDCFF] * 2
    with pytest.raises(stepkeep.Conflict):
        await sk.execute(workflow, "\udcfe")


async def test_a_workflow_that_has_the_hashes_of_its_json_alone_goes_on(sk, monkeypatch):
    pay = Effect()

    async def workflow(text):
        await sk.run("pay", pay, input=text, at_most_once=True)
        raise Leave

    monkeypatch.setattr(_spec, "LITERAL_MARK", b"")  # Release 0.1.0 sent these calls for any half of a pair.
    for text in ("\ufffd", "\udcff"):
        with pytest.raises(Leave):
            await sk.execute(workflow, text)
    assert pay.count == 1
