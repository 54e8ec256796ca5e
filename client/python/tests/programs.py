"""Random workflows, and the world that they act on.

A program is a tree. As it runs it writes down what it observes, and its steps' inputs
depend on that, so a replay that sees anything else soon asks for something else.
"""

import asyncio
import collections
import contextlib
import contextvars
import itertools
import random
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import stepkeep
from stepkeep import Done, Failure, NotDone, StepError
from stepkeep._execution.position import required
from stepkeep._runtime.drive import block

STYLES = {
    "asyncio": {
        "sequence": ["sequence", "body"],
        "all": ["gather", "task group", "as completed", "map"],
        "first": ["wait", "race"],
        "timeout": ["wait_for", "timeout", "shield"],
    },
    "blocking": {"sequence": ["sequence", "body"], "all": ["threads", "map"], "first": ["race"], "timeout": ["nap"]},
}


@dataclass
class Node:
    number: int
    style: str
    children: tuple = ()
    # For a step: its name, and whether an input, an argument or only a unique name tells it from others.
    name: str = ""
    known_by: str = ""
    guarded: bool = False
    fails: bool = False
    # Whether its parent handles its error.
    handled: bool = True
    seconds: float = 0


def generate(seed, api):
    rng, numbers = random.Random(seed), itertools.count()

    def leaf(number):
        style = rng.choice(["step"] * 6 + ["sleep", "new id"])
        known_by = rng.choice(["input", "input", "argument", "name"])
        name = f"step-{number}" if known_by == "name" else rng.choice("ab")
        return Node(number, style, (), name, known_by, rng.random() < 0.4, rng.random() < 0.25, rng.random() < 0.6)

    def tree(depth):
        number = next(numbers)
        if depth == 0 or rng.random() < 0.15:
            return leaf(number)
        kind = rng.choice(list(STYLES[api]))
        children = tuple(tree(depth - 1) for _ in range(1 if kind == "timeout" else 2))
        style = rng.choice(STYLES[api][kind])
        return Node(number, style, children, handled=rng.random() < 0.7, seconds=rng.choice([0.002, 0.01, 0.03]))

    last = Node(-2, "step", name="last", known_by="input", guarded=True)
    return Node(-1, "sequence", (Node(-3, "sequence", (tree(3),)), Node(-4, "sequence", (tree(2),)), last))


class World:
    """What outlives an execution: the effects, and what each execution observed."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.effects = collections.Counter()
        self.by_key = {}
        self.runs = []

    def check(self):
        assert set(self.effects.values()) == {1}, self.effects
        final = self.runs[-1].log
        for run in self.runs:
            assert run.log[: run.built_on] == final[: run.built_on]


class Run:
    """One execution of a program."""

    def __init__(self, sk, world):
        self.sk, self.world = sk, world
        self.log = []
        # How much of the log a step that began had been called after.
        self.built_on = 0
        self.tasks = []

    async def main(self, program):
        self.world.runs.append(self)
        try:
            await self.visit(program, self.log)
        finally:
            await self.join(self.tasks)
        return self.log

    async def join(self, tasks):
        while pending := [task for task in tasks if not task.done()]:
            await asyncio.wait(pending)
        for task in tasks:
            with contextlib.suppress(StepError, TimeoutError, asyncio.CancelledError):
                task.result()

    def observe(self, log, node, what):
        execution = required("a test").frame.execution
        if not execution.halted:
            log.append(f"{node.number}:{what}")

    async def visit(self, node, log):
        try:
            self.observe(log, node, await getattr(self, node.style.replace(" ", "_"))(node, log))
        except (StepError, TimeoutError) as error:
            self.observe(log, node, f"failed {getattr(error, 'code', 'late')}")
            if not node.handled:
                raise

    async def step(self, node, log):
        world, called_after = self.world, len(log)

        async def body(*_):
            if log is self.log:
                self.built_on = max(self.built_on, called_after)
            if not node.guarded:
                pause = world.rng.choice([0, 0, 0.003, 0.015])
                time.sleep(pause) if self.sk.blocking else await asyncio.sleep(pause)
            if node.fails:
                raise Failure(code=f"e{world.rng.randrange(1000)}")
            result = [node.number, world.rng.randrange(1000)]
            if node.guarded:
                world.effects[node.number] += 1
                world.by_key[stepkeep.current_step().idempotency_key] = result
            return result

        def look_up():
            result = world.by_key.get(stepkeep.current_step().idempotency_key)
            return NotDone() if result is None else Done(result)

        options = {"reconcile": look_up} if node.guarded else {}
        if node.known_by == "input":
            options["input"] = [node.number, zlib.crc32(str(log).encode())]
        arguments = [node.number] if node.known_by == "argument" else []
        number, result = await self.sk.run(node.name, body, *arguments, **options)
        assert number == node.number
        return result

    async def sleep(self, node, _):
        await self.sk.sleep("nap", 0.005 * (node.number % 4))

    async def new_id(self, node, _):
        with stepkeep.scope(f"own-{node.number}") if self.sk.blocking else contextlib.nullcontext():
            return await self.sk.new_id()

    async def sequence(self, node, log):
        for child in node.children:
            await self.visit(child, log)

    async def alone(self, node):
        """Runs a part that a replay may skip, which so must not touch what other code sees."""
        inner, log = Run(self.sk, self.world), []
        try:
            await inner.visit(node, log)
        except BaseException:
            for task in inner.tasks:
                task.cancel()
            raise
        finally:
            await inner.join(inner.tasks)
        return log

    async def body(self, node, _):
        inside = Node(node.number, "sequence", node.children)
        return await self.sk.run(f"body-{node.number}", lambda: self.alone(inside))

    async def map(self, node, _):
        return await self.sk.map(f"map-{node.number}", lambda child: self.alone(child), node.children)

    async def race(self, node, _):
        return await self.sk.race(f"race-{node.number}", *(lambda c=child: self.alone(c) for child in node.children))

    async def nap(self, node, _):
        branches = [lambda: self.alone(node.children[0]), lambda: self.sk.sleep("nap", node.seconds)]
        return await self.sk.race(f"race-{node.number}", *branches)

    async def threads(self, node, _):
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(contextvars.copy_context().run, block, self.alone(child)) for child in node.children]
            return [job.result() for job in jobs]

    def start(self, node, log):
        tasks = [asyncio.create_task(self.visit(child, log)) for child in node.children]
        self.tasks += tasks
        return tasks

    async def gather(self, node, log):
        await asyncio.gather(*self.start(node, log))

    async def task_group(self, node, log):
        try:
            async with asyncio.TaskGroup() as group:
                for child in node.children:
                    group.create_task(self.visit(child, log))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def as_completed(self, node, log):
        for ended in asyncio.as_completed(self.start(node, log)):
            await ended
            self.observe(log, node, "one more")

    async def wait(self, node, log):
        tasks = self.start(node, log)
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return [task.cancel() for task in tasks]

    async def wait_for(self, node, log):
        await asyncio.wait_for(self.visit(node.children[0], log), node.seconds)

    async def timeout(self, node, log):
        async with asyncio.timeout(node.seconds):
            await self.visit(node.children[0], log)

    async def shield(self, node, log):
        async with asyncio.timeout(node.seconds):
            await asyncio.shield(self.start(node, log)[0])
