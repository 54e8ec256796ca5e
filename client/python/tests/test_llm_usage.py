import contextlib
import json

import httpx2
import pytest
from llm_fixture import VECTORS, got, serving
from test_llm import w, way

from stepkeep import _pb as pb
from stepkeep._drive import block

__all__ = ["w", "way"]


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
