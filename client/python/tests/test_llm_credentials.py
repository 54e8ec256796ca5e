import json

import anthropic
import httpx2
import pytest
from llm_fixture import VECTORS, Way, got, serving
from test_llm import CHAT, REPLIES, w, way

import stepkeep

__all__ = ["w", "way"]

TOKEN = {**CHAT, "events": [json.dumps({"access_token": "SECRET", "token_type": "Bearer", "expires_in": 3600})]}


@pytest.mark.parametrize("v", VECTORS["exchanges"], ids=lambda v: v["name"])
def test_no_token_is_recorded(w, way, v):
    async def call():
        response = await got(way.http().request(v["method"], url + v["url"], content=v["body"], headers=v["headers"]))
        assert response.text == TOKEN["events"][0]

    with serving(TOKEN) as url:
        w.visit(call)
    if v["step"]:
        assert "SECRET" not in w.step("llm").result.json
    else:
        assert w.recorded() == (0,)


@pytest.mark.parametrize("way", [Way(True)], ids=[""])
def test_workload_identity_is_no_step(w, way):
    subjects = iter(["first", "rotated"])

    async def call():
        credentials = anthropic.WorkloadIdentityCredentials(
            identity_token_provider=lambda: next(subjects),
            federation_rule_id="r",
            organization_id="o",
            http_client=way.http(),
        )
        assert await way.ask("messages", url, "first", api_key=None, credentials=credentials) == "xyz"

    with serving(TOKEN, REPLIES["messages"], TOKEN) as url:
        w.twice(call)
    assert w.recorded() == (10, "llm")


@pytest.mark.parametrize(("key", "written"), [("SECRET-in-a-path",) * 2, ("SECRET/in+a-path", "SECRET%2Fin%2Ba-path")])
def test_a_key_in_a_path_is_hidden_and_its_redirect_replays(w, way, key, written):
    async def call():
        response = await got(way.http().post(f"{url}/{written}/a", headers={"x-api-key": key}, follow_redirects=True))
        with pytest.raises(httpx2.HTTPStatusError) as failed:
            await way.run("fail", lambda: got(response.raise_for_status()))
        assert isinstance(failed.value, stepkeep.StepError)

    with serving({"status": 307, "headers": {"location": f"/{written}/b"}}, {"status": 404}) as url:
        w.twice(call)
    assert "/[hidden]/b" in w.step("fail").error.message
    assert "SECRET" not in str(w.step("fail")) + str(w.step("llm"))
