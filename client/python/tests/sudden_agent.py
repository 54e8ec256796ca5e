"""An agent that dies in the first instant of a body, or that forks while it holds a permit."""

import asyncio
import os
import signal
import sys

import stepkeep
from stepkeep import aio

address, workflow_id, action = sys.argv[1:]


def die():
    step = stepkeep.current_step()
    print(step.attempt, step.idempotency_key, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def dying():
    stepkeep.run("first", list)
    stepkeep.run("fatal", die)


def dying_with_input():
    stepkeep.run("fatal", die, input="first")


async def dying_in_asyncio():
    await aio.run("first", list)
    await aio.run("fatal", die)


def forking():
    stepkeep.run("first", list)
    if os.fork():
        os.wait()
        return
    try:
        stepkeep.run("in the child", lambda: print("ran", flush=True))
    except stepkeep.StepkeepError as error:
        print(type(error).__name__, flush=True)
    finally:
        os._exit(0)


try:
    if action == "die-in-asyncio":
        asyncio.run(aio.Client(address).execute(workflow_id, dying_in_asyncio))
    else:
        workflows = {"die": dying, "die-with-input": dying_with_input, "fork": forking}
        stepkeep.Client(address).execute(workflow_id, workflows[action])
except stepkeep.Parked as parked:
    print(type(parked).__name__)
