import asyncio
import base64
import contextlib
import gzip
import json
import re
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import unquote

import httpx2
import llm_fixture
import pytest
from llm_fixture import PIECES, REPLIES, VECTORS, Way, each, got, pausing, serving

import stepkeep
from stepkeep import _pb as pb
from stepkeep import aio, llm
from stepkeep._runtime.drive import block
from stepkeep._transport.connection import Connection

CHAT, STREAM, LIMITED = REPLIES["chat"], REPLIES["chat stream"], REPLIES["rate limit"]


class Workflow:
    def __init__(self, way, address, workflow_id):
        self.way, self.address, self.id = way, address, workflow_id
        self.connection = Connection(address)

    def execute(self, fn, **options):
        return self.way.execute(self.address, self.id, fn, **options)

    def visit(self, fn):
        """Runs `fn` and then shuts down, so that the next execution replays."""
        ended = []

        async def until_shutdown():
            try:
                ended.append(await fn())
            except (Exception, pytest.fail.Exception) as error:
                ended.append(error)
            raise SystemExit

        with pytest.raises(SystemExit):
            self.execute(until_shutdown)
        if ended and isinstance(ended[0], BaseException):
            raise ended[0]

    def twice(self, fn):
        self.visit(fn)
        self.visit(fn)

    def step(self, step_id):
        return block(self.connection.call(pb.GetStepRequest(workflow_id=self.id, step_id=step_id)))

    def recorded(self):
        """Returns the tokens spent, and the steps that have an outcome, each with a failure's code after a space."""
        listed = block(self.connection.call(pb.ListStepsRequest(workflow_id=self.id))).steps
        steps = [self.step(step.step_id) for step in listed]
        ended = [f"{s.step.step_id} {s.error.code}".strip() for s in steps if s.HasField("result") or s.error.code]
        spent = block(self.connection.call(pb.GetWorkflowRequest(workflow_id=self.id))).workflow.spent
        return spent.get("tokens", 0), *sorted(ended)


@pytest.fixture(params=["blocking", "asyncio"])
def way(request):
    return Way(request.param == "blocking")


@pytest.fixture
def w(way, sidecar, request):
    workflow = Workflow(way, sidecar.address, request.node.name)
    yield workflow
    workflow.connection.close()


async def post(way, url, **options):
    return await got(way.http().post(url, content="{}", **options))


async def assert_next(chunks, events):
    seen = b""
    while len(seen) < len("".join(events).encode()):
        seen += await anext(chunks)
    assert seen.decode() == "".join(events)


@pytest.mark.parametrize("way", [Way(True)], ids=[""])
@pytest.mark.parametrize("v", VECTORS["requests"], ids=lambda v: v["name"])
def test_requests_have_the_input_hashes_of_every_sdk(w, way, v):
    headers = {"content-type": v["content_type"]}
    with serving(CHAT) as url:
        w.visit(lambda: got(way.http().request(v["method"], url + v["url"], content=v["body"], headers=headers)))
    assert w.step("llm").step.input_hash.hex() == v["sha256"], v["input"]


@pytest.mark.parametrize("name", REPLIES)
def test_replies_are_recorded_as_in_every_sdk_and_replay_alike(w, way, name):
    v = REPLIES[name]
    seen = "".join(v["events"][: v["seen"]])

    async def call():
        response, body = await way.open(url), b""
        with pytest.raises(httpx2.NetworkError) if v["code"] == "llm_connection" else contextlib.nullcontext():
            async for chunk in way.chunks(response):
                body += chunk
        assert (response.status_code, body.decode()) == (v["status"], seen)

    with serving(v) as url:
        w.twice(call)
    step = w.step("llm")
    body = {"body_base64": base64.b64encode(seen.encode()).decode()} if v.get("base64") else {"body": seen}
    record = {"status": v["status"], "headers": v["headers"], **(body if seen else {})}
    assert json.loads(step.result.json or step.error.details_json) == record
    assert w.recorded() == (v["tokens"], f"llm {v['code']}".strip())


@pytest.mark.parametrize(
    ("name", "lag"), [("chat stream", 0), ("responses stream", 0), ("messages stream", 0), ("other stream", 1)]
)
def test_events_arrive_as_sent_and_the_last_only_once_recorded(w, way, name, lag):
    v, resume = REPLIES[name], threading.Event()

    async def call():
        chunks = way.chunks(await way.open(url))
        await assert_next(chunks, v["events"][: -1 - lag])
        assert w.recorded() == (0,)
        resume.set()
        await assert_next(chunks, v["events"][-1 - lag :])
        assert w.recorded() == (v["tokens"], "llm")

    with serving(pausing(v, len(v["events"]) - 1, resume)) as url:
        w.visit(call)


def test_a_shutdown_in_a_stream_stores_nothing_and_spends_no_retry(w, way):
    def turn(hear):
        retry = stepkeep.Retry(max_attempts=2)
        return way.run("turn", lambda: way.ask("chat stream", url, "hello", hear), retry=retry)

    with serving(pausing(STREAM, 1), pausing(STREAM, 1), STREAM) as url:
        w.twice(lambda: turn(sys.exit))
        assert w.recorded() == (38,)  # the estimates of both streams
        assert w.execute(lambda: turn(str)) == "xyz"
    assert w.recorded() == (48, "turn", "turn/llm")


@pytest.mark.parametrize("way", [Way(False)], ids=[""])
def test_cancelling_an_execution_that_waits_in_a_stream_stores_nothing(w, way):
    async def cancelled():
        heard = asyncio.Event()
        async with aio.Client(w.address) as client:
            task = asyncio.create_task(
                client.execute(w.id, lambda: way.ask("chat stream", url, "", lambda _: heard.set()))
            )
            await heard.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    with serving(pausing(STREAM, 1), STREAM) as url:
        asyncio.run(cancelled())
        assert w.recorded() == (18,)  # the estimate of the stream
        assert w.execute(lambda: way.ask("chat stream", url, "")) == "xyz"


@pytest.mark.parametrize("call", ["chat stream", "messages stream"])
def test_a_stream_that_is_left_early_is_recorded_whole_before_the_next_call(w, way, call):
    resume = threading.Event()

    async def leave():
        stream = await way.create(call, url, "first")
        await anext(each(stream))
        resume.set()
        await got(stream.close())
        assert w.recorded() == (10, "llm")
        assert await way.ask(call, url, "second") == "xyz"

    async def replay():
        assert await way.ask(call, url, "first") == "xyz"

    with serving(pausing(REPLIES[call], 1, resume), REPLIES[call]) as url:
        w.visit(leave)
        w.visit(replay)
    assert w.recorded() == (20, "llm", "llm#2")


@pytest.mark.parametrize("way", [Way(False)], ids=[""])
@pytest.mark.usefixtures("catch_up_briefly")
def test_overlapping_calls_get_their_own_replies_in_any_order(w, way):
    async def stream():
        return await asyncio.create_task(way.open(url))

    async def overlap():
        first = await stream()
        assert await way.ask("chat", url, "second") == "xyz"
        await first.aread()

    async def the_other_way_round():
        assert await way.ask("chat", url, "second") == "xyz"
        assert (await (await stream()).aread()).decode() == "".join(STREAM["events"])

    with serving(STREAM, CHAT) as url:
        w.visit(overlap)
        w.visit(the_other_way_round)
    assert w.recorded() == (20, "llm", "llm#2")


@pytest.mark.parametrize("way", [Way(False)], ids=[""])
def test_a_call_that_the_workflow_timed_out_is_not_made_again(w, way):
    asked = threading.Event()

    async def impatient():
        async with asyncio.timeout(3600) as timeout:
            call = asyncio.create_task(way.ask("chat", url, "slow"))
            if not asked.is_set():
                await asyncio.to_thread(asked.wait)
                timeout.reschedule(asyncio.get_running_loop().time() + 0.01)
            await call

    async def workflow():
        with pytest.raises(TimeoutError):
            await impatient()

    with serving(lambda _: asked.set()) as url:
        w.twice(workflow)
    assert w.recorded() == (4114, "llm timeout")


@pytest.mark.parametrize("way", [Way(False)], ids=[""])
def test_a_stream_that_the_workflow_timed_out_replays_as_far_as_it_came(w, way):
    lengths, heard = iter([0.5, 3600]), []

    async def workflow():
        chunks = way.chunks(await way.open(url))
        heard.append(await anext(chunks))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(next(lengths)):
                async for chunk in chunks:
                    heard[-1] += chunk

    with serving(pausing(STREAM, 1)) as url:
        w.twice(workflow)
    assert heard == [STREAM["events"][0].encode()] * 2
    assert w.recorded() == (0, "llm timeout")


def test_a_stream_that_nobody_reads_is_recorded_all_the_same(w, way):
    resume = threading.Event()

    async def leave():
        await way.open(url)
        await way.run("act", lambda: got(None))
        resume.set()

    with serving(pausing(STREAM, 1, resume)) as url:
        w.execute(leave)
    assert w.recorded() == (10, "act", "llm")


def test_a_request_outside_a_workflow_is_never_sent(way):
    with serving() as url:
        with pytest.raises(stepkeep.Invalid, match="outside any workflow"):
            way.complete(post(way, url))
        for call in ("chat", "messages"):
            with pytest.raises(Exception, match="outside any workflow"):
                way.complete(way.ask(call, url, "first"))


@pytest.mark.parametrize("v", VECTORS["delays"], ids=lambda v: f"{v['agent']} {v['retry_after']}")
@pytest.mark.parametrize("way", [Way(True)], ids=[""])
def test_a_replay_skips_only_a_delay_that_the_library_waits_for(w, way, v):
    seen = []

    async def call():
        seen.append(dict((await post(way, url, headers={"user-agent": v["agent"]})).headers))

    with serving({"status": 429, "headers": {"retry-after": v["retry_after"]}}) as url:
        w.twice(call)
    assert seen[0]["retry-after"] == v["retry_after"]
    assert "x-should-retry" not in seen[0]
    assert seen[1] == ({"retry-after": "0", "retry-after-ms": "1"} if "python" in v["skipped_in"] else seen[0])


def test_broken_connections_and_timeouts_replay_as_the_same_errors(w, way):
    async def calls():
        for _ in range(2):
            with pytest.raises(httpx2.NetworkError):
                await post(way, url)
        with pytest.raises(httpx2.ReadTimeout):
            await post(way, url, timeout=httpx2.Timeout(None, read=0.5))

    with serving({**CHAT, "breaks": True}, {**CHAT, "events": ['{"id"']}, None) as url:
        w.twice(calls)
    assert w.recorded() == (0, "llm llm_connection", "llm#2 llm_connection", "llm#3 llm_timeout")


def test_tokens_reach_the_budget_but_not_those_of_a_get(w, way):
    async def calls():
        await got(way.http().get(url))
        for _ in range(3):
            await post(way, url)

    with serving(CHAT, CHAT, STREAM) as url, pytest.raises(stepkeep.Parked, match="budget"):
        w.execute(calls, budgets={"tokens": 15})
    assert w.recorded() == (20, "llm", "llm#2", "llm#3")


@pytest.mark.parametrize("name", ["chat", "chat stream"])
def test_compressed_replies_are_recorded_plain(w, way, name):
    plain = "".join(REPLIES[name]["events"]).encode()
    headers = {**REPLIES[name]["headers"], "content-encoding": "gzip"}

    async def call():
        assert (await post(way, url)).content == plain

    with serving({"status": 200, "headers": headers, "events": [gzip.compress(plain)]}) as url:
        w.twice(call)
    assert w.recorded() == (10, "llm")


def test_an_error_is_recorded_without_the_credentials_of_its_urls(w, way):
    async def steps():
        for v in VECTORS["errors"]:

            async def fail(message=v["raised"]):
                raise RuntimeError(message)

            with pytest.raises(stepkeep.StepError) as failed:
                await way.run("fail", fail)
            assert failed.value.message == v["recorded"]

    w.visit(steps)


def test_a_signed_location_is_followed_but_not_recorded(w, way):
    def serve(request):
        if request.url.path == "/file":
            return httpx2.Response(200, text=str(request.url.params["sig"] == "SECRET"))
        return httpx2.Response(302, headers={"location": "/file?sig=SECRET"}, text="see /file?sig=SECRET")

    async def call():
        http = way.http(httpx2.MockTransport(serve))
        assert (await got(http.get("http://model.test/", follow_redirects=True))).text == "True"

    w.twice(call)
    assert w.step("llm").result.json.count("sig=[hidden]") == 2


def test_credentials_are_nowhere_in_the_store(w, way, sidecar):
    query = "?key=LLMSECRET%2Fof-the-query"
    headers = {
        "authorization": "Bearer LLMSECRET-of-the-bearer",
        "x-api-key": "LLMSECRET-of-the-header",
        "cookie": "a=b; id=LLMSECRET-of-the-cookie",
    }
    mark = f"ECHO{way.blocking}"
    echo = f"{mark} {query} {unquote(query)} {' '.join(headers.values())}"

    def echoes(status, media_type, body=echo):
        leaks = {"set-cookie": "id=LLMSECRET-new", "x-request-id": headers["x-api-key"]}
        return {"status": status, "headers": {"content-type": media_type, **leaks}, "events": [body]}

    def fail(_):
        raise httpx2.ConnectError(echo)

    async def calls():
        for _ in range(3):
            assert "Bearer [hidden]" in (await post(way, url + query, headers=headers)).text
        with pytest.raises(httpx2.NetworkError):
            await got(way.http(httpx2.MockTransport(fail)).post(url + query, headers=headers))

    events = f'data: {echo}\n\ndata: {{"error": "{echo}"}}\n\n'
    with serving(echoes(200, "text/plain"), echoes(401, "text/plain"), echoes(200, "text/event-stream", events)) as url:
        w.visit(calls)
    # Values this small and this new are in the log, uncompressed: the echoes show it.
    stored = b"".join(path.read_bytes() for path in Path(sidecar.data).rglob("*.log"))
    assert stored.count(mark.encode()) >= 4
    assert b"LLMSECRET" not in stored


@pytest.mark.parametrize("way", [Way(False)], ids=[""])
def test_a_killed_agent_keeps_its_retry_and_redoes_only_its_cut_stream(w, way):
    cut = REPLIES["chat stream that ends early"]

    async def resumed():
        assert await llm_fixture.agent(way, url) == ["xyz", "xyz"]

    with serving(LIMITED, CHAT, pausing({**cut, "events": [*cut["events"], ""]}, 2), STREAM) as url:
        command = [sys.executable, llm_fixture.__file__, w.address, w.id, url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as doomed:
            heard = doomed.stdout.read(4)
            doomed.kill()
        assert heard == b"a\nb\n"
        w.twice(resumed)
    assert w.recorded() == (38, "llm llm_reply", "llm#2", "llm#3")  # with the prompt that was lost


@pytest.mark.timeout(45)
@pytest.mark.parametrize("call", PIECES)
def test_library_retries_replay_at_once_and_no_later_call_shifts(w, way, call):
    async def gives_up():  # so that only a replay could wait for the second failure's delay
        with pytest.raises(Exception, match="503"):
            await way.ask(call, url, "first", max_retries=1)

    async def goes_on():
        assert [await way.ask(call, url, prompt) for prompt in ("first", "second")] == ["xyz", "xyz"]

    with serving(LIMITED, {"status": 503, "headers": {"retry-after": "90"}}, REPLIES[call], REPLIES[call]) as url:
        w.visit(gives_up)
        w.twice(goes_on)
    assert w.recorded() == (20, "llm llm_reply", "llm#2 llm_reply", "llm#3", "llm#4")


@pytest.mark.parametrize("call", ["chat", "messages stream"])
def test_resume_repeats_the_last_try_of_the_call_that_failed_the_workflow(w, way, call):
    with serving(LIMITED, LIMITED, LIMITED, REPLIES[call]) as url:
        with pytest.raises(stepkeep.WorkflowError, match="429"):
            w.execute(lambda: way.ask(call, url, "first"))
        assert w.execute(lambda: way.ask(call, url, "first"), resume_failed=True) == "xyz"


@pytest.mark.parametrize("call", ["chat", "messages stream"])
@pytest.mark.usefixtures("catch_up_briefly")
def test_a_halt_passes_through_a_library_and_reaches_execute(w, way, call):
    async def another():
        with pytest.raises(stepkeep.Halt):
            await way.ask(call, url, "another")
        passed.append(True)

    passed = []
    with serving(REPLIES[call]) as url:
        w.visit(lambda: way.ask(call, url, "first"))
        with pytest.raises(stepkeep.Mismatch):
            w.execute(another)
    assert passed


@pytest.mark.parametrize("way", [Way(True)], ids=[""])
def test_the_code_in_the_docs_runs(w, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs/integrations/model-calls.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with serving({"status": 307, "headers": {"location": "/moved"}}, CHAT) as url:
        for name, value in {"STEPKEEP_ADDR": w.address, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "stand-in"}.items():
            monkeypatch.setenv(name, value)
        exec(code.replace('"greeting"', repr(w.id)), {})
    assert capsys.readouterr().out == "xyz\n"
    assert w.recorded() == (10, "llm", "llm#2")


def test_the_default_base_follows_the_proxy_of_the_environment(w, way, monkeypatch):
    async def call():
        with monkeypatch.context() as environment:
            environment.setenv("http_proxy", proxy)
            environment.setenv("no_proxy", "")
            transport = llm.Transport() if way.blocking else llm.AsyncTransport()
        http = (httpx2.Client if way.blocking else httpx2.AsyncClient)(transport=transport)
        assert (await got(http.post(url, content="{}"))).text == "".join(STREAM["events"])

    with serving() as url, serving(STREAM) as proxy:
        w.twice(call)
