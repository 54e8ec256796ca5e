"""A stand-in for a model's API, and the two ways to call it. Run as a program, it is an agent for a test to kill."""

import asyncio
import contextlib
import functools
import inspect
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import openai

import stepkeep
from stepkeep import aio, llm
from stepkeep._runtime.drive import block

VECTORS = json.loads((Path(__file__).parents[2] / "llm/testdata/vectors.json").read_text())
REPLIES = VECTORS["replies"]
# Loading the system's certificates for each transport would take most of the tests' time.
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def pausing(reply, at, resume=None):
    """The events from `at` on wait for `resume`, or else for the caller to leave."""
    return {**reply, "pause_at": at, "resume": resume}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.asked += 1
        self.close_connection = True
        reply = self.server.script.pop(0) if self.server.script else {"status": 418}
        with contextlib.suppress(ConnectionError):
            self.play(reply(self) if callable(reply) else reply)

    do_GET = do_POST

    def play(self, reply):
        if reply is None:
            self.rfile.read()
            return
        self.send_response(reply["status"])
        for header in {**reply.get("headers", {}), "transfer-encoding": "chunked", "connection": "close"}.items():
            self.send_header(*header)
        self.end_headers()
        for i, event in enumerate(reply.get("events", [])):
            if i == reply.get("pause_at") and not (reply["resume"].wait(60) if reply["resume"] else self.rfile.read()):
                return
            data = event if isinstance(event, bytes) else event.encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        if not reply.get("breaks") and reply["status"] != 204:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(*script):
    """Answers each request with the next of the script, where None is silence. Each must be asked for once."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.asked = list(script), 0
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
        assert server.asked == len(script)


async def got(value):
    return await value if inspect.isawaitable(value) else value


async def each(values):
    if hasattr(values, "__aiter__"):
        async for value in values:
            yield value
    else:
        for value in values:
            yield value


class Way:
    """Tests are coroutines. Those of the blocking way never suspend, and run with no event loop."""

    def __init__(self, blocking):
        self.blocking = blocking

    def http(self, base=None, **options):
        if self.blocking:
            return httpx2.Client(transport=llm.Transport(base or httpx2.HTTPTransport(verify=NO_TLS), **options))
        return httpx2.AsyncClient(
            transport=llm.AsyncTransport(base or httpx2.AsyncHTTPTransport(verify=NO_TLS), **options)
        )

    def complete(self, coroutine):
        return block(coroutine) if self.blocking else asyncio.run(coroutine)

    def execute(self, address, workflow_id, fn, **options):
        async def execute():
            async with aio.Client(address) as client:
                return await client.execute(workflow_id, fn, **options)

        if not self.blocking:
            return asyncio.run(execute())
        with stepkeep.Client(address) as client:
            return client.execute(workflow_id, lambda: block(fn()), **options)

    async def run(self, name, fn, **options):
        if self.blocking:
            return stepkeep.run(name, lambda: block(fn()), **options)
        return await aio.run(name, fn, **options)

    async def open(self, url):
        http = self.http()
        return await got(http.send(http.build_request("POST", url, content="{}"), stream=True))

    def chunks(self, response):
        return each(response.iter_bytes() if self.blocking else response.aiter_bytes())

    async def create(self, call, url, prompt, **settings):
        """Makes the call that has a reply of this name in the vectors, through a real library."""
        settings = {"base_url": url, "api_key": "stand-in", "http_client": self.http(), **settings}
        asking = {"model": "m", "stream": call.endswith("stream")}
        messages = [{"role": "user", "content": prompt}]
        if call.startswith("messages"):
            import anthropic  # which takes the killed agent seconds, for nothing

            model = (anthropic.Anthropic if self.blocking else anthropic.AsyncAnthropic)(**settings)
            create = functools.partial(model.messages.create, messages=messages, max_tokens=9)
        else:
            model = (openai.OpenAI if self.blocking else openai.AsyncOpenAI)(**settings)
            create = functools.partial(model.chat.completions.create, messages=messages)
            if call.startswith("responses"):
                create = functools.partial(model.responses.create, input=prompt)
        return await got(create(**asking))

    async def ask(self, call, url, prompt, hear=lambda _: None, **settings):
        reply, answer = await self.create(call, url, prompt, **settings), ""
        if not call.endswith("stream"):
            return PIECES[call](reply)
        try:
            async for event in each(reply):
                answer += (piece := PIECES[call](event))
                hear(piece)
        finally:
            await got(reply.close())
        return answer


PIECES = {
    "chat": lambda reply: reply.choices[0].message.content,
    "chat stream": lambda chunk: "".join(choice.delta.content for choice in chunk.choices),
    "responses stream": lambda event: getattr(event, "delta", ""),
    "messages": lambda reply: reply.content[0].text,
    "messages stream": lambda event: event.delta.text if event.type == "content_block_delta" else "",
}


async def agent(way, url):
    hear = functools.partial(print, flush=True)
    return [await way.ask("chat", url, "first"), await way.ask("chat stream", url, "second", hear)]


if __name__ == "__main__":
    address, workflow_id, url = sys.argv[1:]
    Way(True).execute(address, workflow_id, lambda: agent(Way(True), url))
