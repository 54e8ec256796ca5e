import asyncio
import contextlib
import json
import socket
import threading

import httpx2
import pytest
from llm_fixture import REPLIES, VECTORS, got, pausing, serving
from test_llm import w, way

import stepkeep
from stepkeep import _pb as pb
from stepkeep._runtime.drive import block

__all__ = ["w", "way"]

CAPPED = VECTORS["unanswered"][0]
only_asyncio = pytest.mark.parametrize("way", ["asyncio"], indirect=True)


@pytest.mark.parametrize("v", VECTORS["costs"], ids=lambda v: v["name"])
def test_calls_spend_as_in_every_sdk(w, way, v):
    script, sent = [], []
    for call in v["calls"]:
        script += [call["refusal"]] if "refusal" in call else []
        script.append(lambda handler, call=call: sent.append(handler.body) or call["reply"])

    async def calls():
        for call in v["calls"]:
            http, body = way.http(), b""
            request = http.build_request(call["method"], url + call["url"], content=call["body"])
            response = await got(http.send(request, stream=True))
            with contextlib.suppress(httpx2.NetworkError):
                async for chunk in way.chunks(response):
                    body += chunk
            assert body.decode() == call.get("seen", "".join(call["reply"]["events"]))

    with serving(*script) as url:
        w.twice(calls)
    wanted = [call.get("sent", call["body"]) for call in v["calls"]]
    assert [json.loads(body or "0") for body in sent] == [json.loads(body or "0") for body in wanted]
    assert dict(block(w.connection.call(pb.GetWorkflowRequest(workflow_id=w.id))).workflow.spent) == v["spent"]


def hang_up(_):
    raise ConnectionError


@pytest.mark.parametrize("v", VECTORS["unanswered"], ids=lambda v: v["name"])
def test_a_call_that_gets_no_reply_spends_an_estimate(w, way, v):
    async def call():
        with pytest.raises(httpx2.NetworkError):
            await got(way.http().post(url + v["url"], content=v["body"].replace("FILE", "QUJD" * 50_000)))

    with serving(hang_up) as url:
        w.twice(call)
    assert w.recorded() == (v["tokens"], "llm llm_connection")


def test_a_refused_connection_spends_nothing(w, way):
    async def calls():
        for _ in range(2):
            with pytest.raises(httpx2.NetworkError):
                await got(way.http().post(f"http://127.0.0.1:{port}/messages", content=CAPPED["body"]))

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        w.execute(calls, budgets={"tokens": 1})
    assert w.recorded() == (0, "llm llm_connection", "llm#2 llm_connection")


def test_a_background_reply_holds_back_prompts_but_not_polls(w, way):
    create = VECTORS["costs"][0]["calls"][0]

    async def calls():
        await got(way.http().post(url + create["url"], content=create["body"]))
        await got(way.http().get(url + "/responses/r1"))
        await got(way.http().post(url + create["url"], content=create["body"]))

    with serving(create["reply"], create["reply"]) as url, pytest.raises(stepkeep.Parked):
        w.execute(calls, budgets={"tokens": 1500})


@only_asyncio
def test_a_call_that_is_cut_off_spends_an_estimate_and_stays_cut_off(w, way):
    asked = threading.Event()

    async def calls():
        call = asyncio.create_task(way.http().post(url + CAPPED["url"], content=CAPPED["body"]))
        await asyncio.to_thread(asked.wait)
        call.cancel()
        await asyncio.wait([call])
        await way.http().get(url)

    with serving(lambda _: asked.set()) as url, pytest.raises(stepkeep.Parked):
        w.execute(calls, budgets={"tokens": 100})
    assert w.recorded() == (CAPPED["tokens"], "llm canceled")


@only_asyncio
def test_a_stream_that_is_cut_off_spends_an_estimate_and_replays_only_what_was_read(w, way):
    stream = REPLIES["chat stream"]
    two_at_once = {**stream, "events": ["".join(stream["events"][:2]), *stream["events"][2:]]}

    async def read(chunks, has_read):
        async with way.http().stream("POST", url + CAPPED["url"], content=CAPPED["body"]) as response:
            async for chunk in response.aiter_bytes():
                chunks.append(chunk.decode())
                has_read.set()
                await asyncio.Event().wait()

    async def call():
        chunks, has_read = [], asyncio.Event()
        reading = asyncio.create_task(read(chunks, has_read))
        await has_read.wait()
        reading.cancel()
        await asyncio.wait([reading])
        assert chunks == stream["events"][:1]

    with serving(pausing(two_at_once, 1)) as url:
        w.twice(call)
    assert w.recorded() == (len(CAPPED["body"]) // 4 + 2, "llm canceled")
