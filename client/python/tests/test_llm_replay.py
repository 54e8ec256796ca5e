import asyncio
import contextlib

import httpx2
import pytest
from llm_fixture import REPLIES, VECTORS, Way, pausing, serving
from test_llm import w, way

__all__ = ["w", "way"]


@pytest.mark.parametrize("long", VECTORS["long"], ids=lambda long: long["reply"])
def test_long_replies_replay_as_the_caller_saw_them(w, way, long):
    v = REPLIES[long["reply"]]
    events = list(v["events"])
    events[long["event"]] = events[long["event"]].replace(long["after"], long["after"] + " " * long["spaces"], 1)

    async def call():
        body = b""
        with pytest.raises(httpx2.NetworkError) if v["code"] == "llm_connection" else contextlib.nullcontext():
            async for chunk in way.chunks(await way.open(url)):
                body += chunk
        assert body.decode() == "".join(events[: v["seen"]])

    with serving({**v, "events": events}) as url:
        w.twice(call)
    assert w.step("llm").error.code == v["code"]
    assert long["reason"] in w.step("llm").error.message


@pytest.mark.parametrize("way", [Way(False)], ids=[""])
def test_a_long_stream_that_the_workflow_timed_out_replays_as_far_as_it_came(w, way):
    v, lengths = REPLIES["chat stream"], iter([0.1, 3600])
    first = v["events"][0].replace("{", "{" + " " * 100_000, 1)

    async def workflow():
        chunks = way.chunks(await way.open(url))
        assert await anext(chunks) == first.encode()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(next(lengths)):
                await anext(chunks)

    with serving(pausing({**v, "events": [first, ""]}, 1)) as url:
        w.twice(workflow)
