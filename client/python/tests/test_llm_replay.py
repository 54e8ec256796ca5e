import asyncio
import contextlib
import threading

import httpx2
import pytest
from llm_fixture import REPLIES, VECTORS, Way, each, pausing, serving
from test_llm import w, way

import stepkeep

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


def test_library_retries_in_a_retried_step_shift_no_call(w, way):
    attempts = []

    async def turn():
        attempts.append(None)
        for prompt in ["first", "second", "third"][: len(attempts)]:
            assert await way.ask("chat", url, prompt) == "xyz"
        if len(attempts) < 4:  # The third is shut down, so the fourth finds the tries on record.
            raise SystemExit if len(attempts) == 3 else RuntimeError("a tool failed")

    with serving(*[REPLIES["rate limit"]] * 2, *[REPLIES["chat"]] * 3) as url:
        w.twice(lambda: way.run("turn", turn, retry=stepkeep.Retry(max_attempts=5, initial_delay=0.001)))
    failed = ["turn/llm llm_reply", "turn/llm#2 llm_reply"]
    assert w.recorded() == (30, "turn", *failed, "turn/llm#3", "turn/llm#4", "turn/llm#5")


@pytest.mark.usefixtures("catch_up_briefly")
def test_a_second_call_does_not_wait_for_an_open_stream(w, way):
    resume = threading.Event()

    async def calls():
        chunks = each(await way.create("chat stream", url, "long"))
        await anext(chunks)
        assert await way.ask("chat", url, "meanwhile") == "xyz"
        assert resume.is_set() or w.recorded() == (10, "llm#2")
        resume.set()
        assert [chunk.choices[0].delta.content async for chunk in chunks] == ["yz"]

    with serving(pausing(REPLIES["chat stream"], 1, resume), REPLIES["chat"]) as url:
        w.twice(calls)
    assert w.recorded() == (20, "llm", "llm#2")
