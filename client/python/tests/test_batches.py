"""A batch waits for more calls only while many steps are being recorded."""

import asyncio
import types

import pytest

from stepkeep import _pb as pb
from stepkeep._runtime.drive import drive
from stepkeep._transport import link


@pytest.mark.parametrize(
    ("kind", "count", "lingers"), [("finish_step", 1, False), ("await_step", 64, False), ("finish_step", 64, True)]
)
async def test_a_batch_lingers_only_behind_many_finishes(monkeypatch, kind, count, lingers):
    stream = link.Link()
    # A second call arrives during any pause.
    monkeypatch.setattr(link, "time", types.SimpleNamespace(sleep=lambda _: stream.ping()))
    batches = stream._batches()
    callers = [asyncio.create_task(drive(stream.exchange(pb.Call(**{kind: {}})))) for _ in range(count)]
    await asyncio.sleep(0)
    assert len(next(batches).calls) == count

    stream.ping()
    assert len(next(batches).calls) == (2 if lingers else 1)
    stream.broken.set(None)
    await asyncio.gather(*callers)
    assert not stream._finishes
