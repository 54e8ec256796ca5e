"""A value that extends an earlier one of its workflow travels as a delta, and comes back whole."""

import random

import pytest
from apis import Effect

import stepkeep
from stepkeep import _pb as pb
from stepkeep._transport.connection import Connection

TURNS = 20


def text(seed, size):
    return random.Random(seed).randbytes(size // 2).hex()


def transcript(turns, first=64 << 10):
    return [text("first", first), *(text(turn, 2048) for turn in range(turns))]


@pytest.fixture
def sent(monkeypatch):
    """Lists the size of each request and each upload."""
    sizes = []
    call = Connection.call
    write_blob = Connection.write_blob

    def counted_call(self, request, *more):
        sizes.append(request.ByteSize())
        return call(self, request, *more)

    def counted_write(self, workflow_id, value):
        sizes.append(len(value.data))
        return write_blob(self, workflow_id, value)

    monkeypatch.setattr(Connection, "call", counted_call)
    monkeypatch.setattr(Connection, "write_blob", counted_write)
    return sizes


def assert_sent_once(sent, first=64 << 10):
    assert first < sum(sent) < first + TURNS * (2048 + 2048)


@pytest.mark.parametrize("first", [64 << 10, 1 << 20])
async def test_a_growing_transcript_sends_only_its_new_bytes_and_replays(sk, sent, first):
    expected = [transcript(turn, first) for turn in range(TURNS)]
    effect = Effect(*expected)

    async def workflow():
        return [await sk.run("turn", effect) for _ in range(TURNS)]

    assert await sk.twice(workflow) == [expected, expected]
    assert effect.count == TURNS
    assert_sent_once(sent, first)


async def test_a_loop_and_its_workflows_result_send_only_their_new_bytes(sk, sent):
    def turn(state):
        longer = transcript(len(state))
        return stepkeep.Done(longer) if len(longer) > TURNS else longer

    assert await sk.execute(lambda: sk.loop("chat", transcript(0), turn)) == transcript(TURNS)
    assert_sent_once(sent)
    assert await sk.client.result(sk.id, list) == transcript(TURNS)
    assert (await sk.client.load_checkpoint(sk.id, list)).state == transcript(TURNS)


async def test_a_typed_value_keeps_its_hints(sk, sent):
    def longer(turn: int) -> list[str] | tuple[str, ...]:
        return tuple(transcript(turn))

    async def workflow():
        return [await sk.run("turn", longer, turn) for turn in range(2)]

    assert await sk.twice(workflow) == [[longer(0), longer(1)]] * 2
    assert sum(sent) < 80 << 10


@pytest.mark.parametrize("damage", ["base", "parts"])
async def test_a_refused_delta_is_sent_again_whole(sk, monkeypatch, damage):
    bases = sk.plain_client._connection.bases
    delta = bases.delta
    damaged = []

    def damaging(workflow_id, value):
        carried = delta(workflow_id, value)
        if carried is not None and damage == "base":
            carried.delta.base.sha256 = bytes(32)
        elif carried is not None:
            carried.delta.parts.append(pb.DeltaPart(data=b"more"))
        damaged.append(carried is not None)
        return carried

    monkeypatch.setattr(bases, "delta", damaging)
    effect = Effect(transcript(0), transcript(1), transcript(2))

    async def workflow():
        await sk.run("first", effect)
        await sk.run("plain", effect, input={"turn": 1})
        await sk.run("guarded", effect, at_most_once=True)
        await sk.checkpoint("saved", transcript(3))
        return transcript(4)

    assert await sk.execute(workflow) == transcript(4)
    assert damaged == [False, True, True, True, True]
    assert effect.count == 3
    assert set(sk.steps().values()) == {"succeeded"}
    assert await sk.client.result(sk.id, list) == transcript(4)
    assert (await sk.client.load_checkpoint(sk.id, list)).state == transcript(3)


async def test_an_execution_that_has_ended_leaves_no_base_in_memory(sk):
    await sk.execute(lambda: sk.run("turn", transcript, 1))
    assert sk.id not in sk.plain_client._connection.bases._by_workflow
