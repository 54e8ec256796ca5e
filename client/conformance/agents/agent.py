"""The agent of the Python SDK. README.md, in the directory above, describes its orders and reports.

With the argument "asyncio" it uses stepkeep.aio on one event loop, and otherwise the
blocking API in threads. Its coroutines then never suspend, and `finish` runs them.
"""

import asyncio
import base64
import contextlib
import contextvars
import inspect
import json
import math
import os
import queue
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import stepkeep

Order = dict[str, Any]

ASYNCIO = sys.argv[1:] == ["asyncio"]
KINDS = {
    "Uncertain": "uncertain",
    "Mismatch": "mismatch",
    "Parked": "parked",
    "LeaseLost": "lease_lost",
    "Canceled": "canceled",
    "Suspended": "suspended",
    "Rewound": "rewound",
    "CancelledError": "interrupted",
    "Busy": "busy",
    "Conflict": "conflict",
    "Invalid": "invalid",
    "TimeoutError": "timeout",
}

api: Any = stepkeep.aio if ASYNCIO else stepkeep
client = api.Client()
frames: dict[str, Any] = {}
reporting = threading.Lock()


def finish(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("a blocking call suspended")


async def settled(outcome: Any) -> Any:
    return await outcome if inspect.isawaitable(outcome) else outcome


def spawn(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Starts a task or a thread, and returns what waits for it."""
    if ASYNCIO:
        task = asyncio.run_coroutine_threadsafe(coroutine, loop)
        return lambda: asyncio.wrap_future(task)
    thread = threading.Thread(target=finish, args=(coroutine,))
    thread.start()
    return thread.join


def report(**message: Any) -> None:
    with reporting:
        print(json.dumps(message), flush=True)


def value_of(value: Any) -> Any:
    match value:
        case {"$unencodable": _}:
            return math.nan
        case {"$bytes": text}:
            return base64.b64decode(text)
    return value


def failure(message: str, not_done: bool = False, aborted: bool = False, **marks: Any) -> BaseException:
    if not_done:
        return stepkeep.NotDone(message, **marks)
    if aborted:
        return asyncio.CancelledError(message) if ASYNCIO else CancelledError(message)
    return stepkeep.Failure(message, **marks) if marks else RuntimeError(message)


def describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, stepkeep.StepError | stepkeep.WorkflowError):
        kind = (
            {"kind": "step", "step": error.step_id} if isinstance(error, stepkeep.StepError) else {"kind": "workflow"}
        )
        return kind | {"code": error.code, "message": error.message, "details": error.details}
    reason = error.reason if isinstance(error, stepkeep.Halt) else error
    for base in type(reason).__mro__:
        if base.__name__ in KINDS:
            return {"kind": KINDS[base.__name__], "message": str(reason)}
    if isinstance(error, stepkeep.Halt):  # as in a branch that has lost its race
        return {"kind": "interrupted", "message": str(reason)}
    return {"kind": "other", "message": "".join(traceback.format_exception(error))}


async def enter(number: int, argument: Any = None) -> Any:
    """Is the whole of every function that the SDK is given."""
    frame, seen = uuid.uuid4().hex, {"argument": argument}
    inbox = frames[frame] = asyncio.Queue[Order]() if ASYNCIO else queue.Queue[Order]()
    with contextlib.suppress(stepkeep.Invalid):  # it may be outside any step or workflow
        seen["notes"] = stepkeep.notes()
        step = stepkeep.current_step()
        seen |= {"step": step.id, "attempt": step.attempt, "key": step.idempotency_key}
    report(frame=frame, enter=number, seen=seen)
    last = None
    while True:
        try:
            order = await settled(inbox.get())
        except asyncio.CancelledError:
            report(frame=frame, left=True)
            raise
        match order["call"]:
            case "return":
                return value_of(order["name"])
            case "fail":
                raise failure(**order["name"])
            case "raise" if last:
                raise last
        last = await obey(order)


def function(number: int, convert: Callable[[Any], Any] = lambda result: result) -> Callable[..., Any]:
    async def run(argument: Any = None) -> Any:
        return convert(await enter(number, argument))

    return run if ASYNCIO else lambda argument=None: finish(run(argument))


async def obey(order: Order) -> BaseException | None:
    """Returns the call's error, if it has one."""
    try:
        async with asyncio.timeout(order["within"]) if "within" in order else contextlib.nullcontext():
            value = await settled(await call(order))
    except BaseException as error:
        report(frame=order["frame"], error=describe(error))
        return error
    report(frame=order["frame"], value={"$bytes": base64.b64encode(value).decode()} if type(value) is bytes else value)
    return None


def given(order: Order, *fields: str, **renamed: str) -> dict[str, Any]:
    """Returns the options that the order has, under the SDK's names."""
    names = {field: field for field in fields} | renamed
    return {option: order[field] for option, field in names.items() if field in order}


def step_options(o: Order) -> dict[str, Any]:
    def reconciled(answer: Order) -> Any:
        return stepkeep.Done(answer["result"]) if answer["happened"] else stepkeep.NotDone()

    return {option: value_of(value) for option, value in given(o, "input", "at_most_once", "timeout").items()} | {
        "result_type": bytes if "bytes" in o else Any,
        "retry": o.get("retry") and stepkeep.Retry(**o["retry"]),
        "approval": o.get("approval") and stepkeep.Approval(**o["approval"]),
        "review": o.get("review") and stepkeep.Review(),
        "reconcile": o.get("reconcile") and function(o["reconcile"], reconciled),
    }


def checkpoint_options(o: Order) -> dict[str, Any]:
    audit = o.get("audit") and stepkeep.Audit(function(o["audit"], lambda found: stepkeep.Finding(**found)))
    return given(o, "workspace") | {"audit": audit}


async def fields_of(outcome: Any, *fields: str) -> Any:
    """Returns those fields of a call's result, or of each of its results."""
    found = await settled(outcome)
    if isinstance(found, list):
        return [await fields_of(each, *fields) for each in found]
    return found and {field: getattr(found, field) for field in fields}


async def serve(o: Order) -> None:
    async def work() -> None:
        await settled(worker.serve())

    worker = api.Worker(client, **given(o, "idle_time"))
    worker.register(o["name"], function(o["workflow"]))
    served = spawn(work())
    try:
        await enter(o["body"])
    finally:
        worker.stop()
        await settled(served())


def memory(o: Order) -> Any:
    namespace, key, options = client.memory(o["namespace"]), o["key"], given(o, "if_version")
    match o["name"]:
        case "put":
            return namespace.put(key, o["value"], **options)
        case "delete":
            return namespace.delete(key, **options)
        case "revert":
            return namespace.revert(key, o["to"], **options)
        case "get":
            return fields_of(namespace.get(key, Any), "version", "value")
    return fields_of(
        namespace.list(key) if o["name"] == "list" else namespace.history(key), "key", "version", "deleted"
    )


def step_of(o: Order, index: int) -> Any:
    step = o["name"][index]
    return api.run(step["name"], function(o["branches"][index]), **given(step, "input"))


def all_of(o: Order) -> Any:
    """Runs steps in tasks or in threads."""
    indexes = range(len(o["name"]))
    if ASYNCIO:
        return asyncio.gather(*(step_of(o, index) for index in indexes))
    with ThreadPoolExecutor(len(indexes)) as pool:
        running = [pool.submit(contextvars.copy_context().run, step_of, o, index) for index in indexes]
        return [step.result() for step in running]


async def ends(o: Order) -> list[str]:
    ended = []

    async def note(index: int) -> None:
        with contextlib.suppress(stepkeep.StepError):
            await step_of(o, index)
        ended.append(o["name"][index]["name"])

    await asyncio.gather(*map(note, range(len(o["name"]))))
    return ended


async def call(o: Order) -> Any:
    """Returns the call's value, or an awaitable of it."""
    name = o["name"]
    match o["call"]:
        case "execute":
            options = given(
                o, "input", "lease_ttl", "resume_failed", "version", "upgrade_from", "budgets", name="workflow_name"
            )
            options |= given(o, "renamed", "removed")
            return client.execute(name, function(o["body"]), wait="no_wait" not in o, **options)
        case "all":
            return all_of(o)
        case "ends":
            return ends(o)
        case "run":
            return api.run(name, function(o["body"]), **step_options(o))
        case "scope":
            with stepkeep.scope(name):
                return await enter(o["body"])
        case "map":
            return api.map(name, function(o["body"]), o["items"], concurrency=o["limit"])
        case "race":
            winner, result = await settled(api.race(name, *map(function, o["branches"])))
            return {"winner": winner, "result": result}
        case "now":
            return round((await settled(api.now())).timestamp() * 1000)
        case "new_id":
            return api.new_id()
        case "block":
            time.sleep(name)
            return None
        case "spend":
            return api.spend(name, o["amount"])
        case "sleep":
            return api.sleep(name, o["seconds"])
        case "receive":
            return api.receive(name, Any, **given(o, "timeout"))
        case "signal":
            return client.signal(o["workflow_id"], name, o["value"], **given(o, "dedup_id"))
        case "request_approval":
            return fields_of(api.request_approval(name, o["action"], **given(o, "expires_in")), "by", "reason")
        case "ask":
            return api.ask(name, o["question"], Any)
        case "child":
            child = await settled(api.start_child(name, o["workflow_name"], **given(o, "input", workflow_id="id")))
            return api.child_result(child, Any)
        case "start":
            return client.start(o["workflow_name"], name, **given(o, "input"))
        case "await":
            return client.result(name, Any)
        case "serve":
            return serve(o)
        case "plan":
            return api.declare_plan(name, stepkeep.Planned(o["checkpoint"], evidence=o["evidence"]))
        case "checkpoint":
            return fields_of(api.checkpoint(name, o["state"], **checkpoint_options(o)), "number", "notes")
        case "loop":
            turn = function(o["body"], lambda end: stepkeep.Done(end["state"]) if end.get("done") else end["state"])
            return api.loop(name, o["state"], turn, **checkpoint_options(o))
        case "checkpoints":
            return fields_of(api.checkpoints(), "number", "name", "trust")
        case "rewind":
            return api.rewind(name, o["note"], **given(o, "keep", "redo", "max_rewinds"))
        case "memory":
            return memory(o)
    raise ValueError(f"there is no call {o['call']}")


loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever).start()
for line in sys.stdin.buffer:
    received = json.loads(line)
    if "outside" in received:
        spawn(obey(received))
    else:  # an asyncio queue must be filled from its own loop, and the other kind does not mind
        loop.call_soon_threadsafe(frames[received["frame"]].put_nowait, received)
os._exit(0)  # without waiting for the workflows under way
