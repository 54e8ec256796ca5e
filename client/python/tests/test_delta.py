"""The diff of two values, and the memory of values that later ones are sent as deltas of."""

import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepkeep import _pb as pb
from stepkeep._values.delta import MAX_PARTS, MIN_SIZE, Bases, diff
from stepkeep._values.value import Value


def apply(base, parts):
    for part in parts:
        assert part.offset + part.length <= len(base)
    return b"".join(base[part.offset : part.offset + part.length] + part.data for part in parts)


def new_bytes(parts):
    return sum(len(part.data) for part in parts)


def message(rng, size=500):
    return {"role": "assistant", "additional_kwargs": {}, "tool_calls": [], "content": rng.randbytes(size // 2).hex()}


def edited(rng, data, alphabet):
    """Inserts, deletes, replaces or moves a range."""
    start = rng.randint(0, len(data))
    end = start + rng.choice([0, 1, 40, 700, 5000])
    added = bytes(rng.choices(alphabet, k=rng.choice([0, 1, 40, 700])))
    if rng.random() < 0.2:
        return data[:start] + data[end:] + data[start:end]
    return data[:start] + added + data[end:]


@pytest.mark.parametrize("seed", range(10))
def test_the_parts_make_the_value_within_the_bound(seed):
    rng = random.Random(seed)
    for _ in range(50):
        alphabet = rng.choice([b"a", b"ab", b"a" * 200 + b"b", bytes(range(256))])
        base = value = bytes(rng.choices(alphabet, k=rng.choice([0, 1, 31, 32, 256, 257, 3000, 20000])))
        for _ in range(rng.randint(0, 6)):
            value = edited(rng, value, alphabet)

        assert apply(base, diff(base, value, len(value))) == value
        bound = rng.randint(0, len(value))
        parts = diff(base, value, bound)
        if parts is not None:
            assert apply(base, parts) == value
            assert new_bytes(parts) <= bound


@pytest.mark.parametrize("seed", range(20))
def test_changes_at_the_start_middle_and_end_cost_about_their_size(seed):
    rng = random.Random(seed)
    first, second = rng.randbytes(rng.randint(5000, 90000)), rng.randbytes(rng.randint(5000, 90000))

    def state():
        changing = [rng.randbytes(rng.randint(0, 2000)) for _ in range(3)]
        return changing[0] + first + changing[1] + second + changing[2]

    base, value = state(), state()
    parts = diff(base, value, len(value) // 2)
    assert apply(base, parts) == value
    assert new_bytes(parts) <= len(value) - len(first) - len(second)


@pytest.mark.parametrize("dropped", [0, 1, 30])
def test_an_array_that_grows_and_slides_costs_its_new_item(dropped):
    rng = random.Random(dropped)
    messages = [message(rng) for _ in range(200)]
    base, value = json.dumps(messages[:-1]).encode(), json.dumps(messages[dropped:]).encode()
    parts = diff(base, value, len(value) // 2)
    assert apply(base, parts) == value
    assert new_bytes(parts) <= len(json.dumps(messages[-1])) + 4


def test_unrelated_values_of_one_shape_are_given_up_on_after_few_searches():
    searches = []

    class Watched(bytes):
        def find(self, *arguments):
            searches.append(arguments)
            return super().find(*arguments)

    rng = random.Random(1)
    base, value = (json.dumps([message(rng) for _ in range(2000)]).encode() for _ in range(2))
    assert diff(Watched(base), value, len(value) // 2) is None
    assert 0 < len(searches) < 40


def test_there_are_never_more_parts_than_the_sidecar_takes():
    base = random.Random(1).randbytes(400 * (MAX_PARTS + 50))
    value = b"!".join(base[start : start + 399] for start in range(0, len(base), 400))
    parts = diff(base, value, len(value))
    assert len(parts) == MAX_PARTS
    assert apply(base, parts) == value


def send(bases, stored, workflow_id, value):
    """Records a value in `stored` by its digest, and returns how many of its bytes were sent."""
    carried = bases.delta(workflow_id, value)
    digest = hashlib.sha256(value.data).digest()
    if carried:
        assert carried.blob == pb.BlobRef(sha256=digest, size=len(value.data), json=value.json)
        assert carried.hints == value.hints
        base = stored[workflow_id, carried.delta.base.sha256]
        assert (carried.delta.base.size, carried.delta.base.json) == (len(base.data), base.json)
        assert apply(base.data, carried.delta.parts) == value.data
    stored[workflow_id, digest] = value
    bases.remember(workflow_id, value, carried or pb.Value(data=value.data))
    return new_bytes(carried.delta.parts) if carried else len(value.data)


def test_two_series_that_alternate_among_other_values_each_find_their_base():
    rng = random.Random(1)
    bases, stored = Bases(), {}
    shared = [message(rng) for _ in range(40)]
    series = [shared + [message(rng) for _ in range(20)] for _ in range(2)]
    for turn in range(20):
        for messages in series:
            messages.append(message(rng))
            sent = send(bases, stored, "w", Value(json.dumps(messages).encode(), True, b"hints"))
            assert turn == 0 or sent < 700
            assert send(bases, stored, "w", Value(rng.randbytes(MIN_SIZE), False)) == MIN_SIZE


def test_a_value_is_sent_whole_if_it_is_small_mostly_new_or_of_another_workflow():
    rng = random.Random(1)
    bases = Bases()
    data = rng.randbytes(MIN_SIZE)
    bases.remember("w", Value(data, False), pb.Value())
    assert bases.delta("w", Value(data, False))
    assert not bases.delta("w", Value(data[1:], False))
    assert not bases.delta("w", Value(data + rng.randbytes(MIN_SIZE + 2), False))
    assert not bases.delta("other", Value(data, False))
    bases.forget("w")
    assert not bases.delta("w", Value(data, False))


def test_a_value_that_was_carried_as_a_blob_is_found_by_its_digest():
    bases, stored = Bases(), {}
    first = random.Random(1).randbytes(MIN_SIZE)
    send(bases, stored, "w", Value(first, False))
    assert bases.find("w", b"") is None
    send(bases, stored, "w", Value(first + b"more", False))
    digest = hashlib.sha256(first + b"more").digest()
    assert bases.find("w", digest) == first + b"more"
    assert bases.find("other", digest) is None


def test_the_oldest_values_go_when_the_memory_is_full():
    rng = random.Random(1)
    bases = Bases(capacity=3 * MIN_SIZE)
    values = [(workflow_id, Value(rng.randbytes(MIN_SIZE), False)) for workflow_id in "aabbc"]
    values.append(("d", Value(rng.randbytes(4 * MIN_SIZE), False)))
    for workflow_id, value in values:
        bases.remember(workflow_id, value, pb.Value())
    assert [bool(bases.delta(*each)) for each in values] == [False, False, True, True, True, False]


def test_a_series_takes_the_room_of_one_value():
    rng = random.Random(1)
    bases, stored = Bases(capacity=3 * MIN_SIZE), {}
    other = Value(rng.randbytes(MIN_SIZE), False)
    send(bases, stored, "other", other)
    data = rng.randbytes(MIN_SIZE)
    for _ in range(10):
        data += rng.randbytes(100)
        send(bases, stored, "w", Value(data, False))
    assert bases.delta("other", other)


def test_threads_share_one_memory():
    bases, stored = Bases(capacity=6 * MIN_SIZE), {}

    def grow(seed):
        rng = random.Random(seed)
        data = rng.randbytes(MIN_SIZE)
        sent = []
        for _ in range(100):
            data += rng.randbytes(50)
            sent.append(send(bases, stored, f"w{seed % 3}", Value(data, False)))
        return min(sent)

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(grow, range(6))) <= 50
