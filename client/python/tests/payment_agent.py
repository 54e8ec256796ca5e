"""A payment workflow in plain asyncio. As a program it runs one for each point at which it could be killed.

Each is in a process of its own, which sends itself SIGKILL at its point. The bank is a file for each workflow.
"""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

import stepkeep
from stepkeep import _pb as pb
from stepkeep import aio


class Shop:
    def __init__(self, directory, workflow_id, at_point=lambda: None):
        self.ledger = Path(directory, workflow_id)
        self.ledger.touch()
        self.at_point = at_point

    def payments(self):
        """Returns the idempotency key and the name of each payment."""
        return [line.split() for line in self.ledger.read_text().splitlines()]

    async def pay(self, what):
        async def body(what):
            with self.ledger.open("a") as ledger:
                ledger.write(f"{stepkeep.current_step().idempotency_key} {what}\n")
            self.at_point()
            return what

        async def look_up():
            paid = stepkeep.current_step().idempotency_key in dict(self.payments())
            return stepkeep.Done(what) if paid else stepkeep.NotDone()

        return await aio.run("pay", body, what, reconcile=look_up)

    async def checkout(self):
        booked, compensated = asyncio.Event(), asyncio.Event()

        async def quote(airline):
            if airline == "slow":
                await booked.wait()
            return airline

        async def reserve(what):
            if what == "hotel":
                await compensated.wait()
            raise stepkeep.Failure(code=what)

        quotes = [asyncio.create_task(aio.run("quote", quote, airline)) for airline in ("slow", "fast")]
        paid = [await self.pay("book-" + await next(asyncio.as_completed(quotes)))]
        booked.set()

        try:
            await asyncio.wait_for(aio.run("fraud-check", asyncio.Event().wait), 0.1)
            paid.append(await self.pay("charge"))
        except TimeoutError:
            paid.append(await self.pay("hold"))

        extras = [asyncio.create_task(aio.run("reserve", reserve, what)) for what in ("hotel", "car")]
        try:
            await asyncio.gather(*extras)
        except stepkeep.StepError as error:
            paid.append(await self.pay("refund-" + error.code))
        compensated.set()
        await asyncio.gather(*quotes, *extras, return_exceptions=True)

        async with asyncio.timeout(3600):
            await aio.sleep("cool-off", 0.01)
            return paid + await asyncio.gather(self.pay("fee"), self.pay("tax"))


async def run_until(address, directory, point):
    points = itertools.count()

    def at_point():
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    client = aio.Client(address)
    call = client._connection.call

    async def counted(request, *more):
        reply = await call(request, *more)
        if isinstance(request, pb.BeginStepRequest | pb.FinishStepRequest):
            at_point()
        return reply

    client._connection.call = counted
    await client.execute(f"payment-{point}", Shop(directory, f"payment-{point}", at_point).checkout)


if __name__ == "__main__":
    for point in itertools.count():
        if (child := os.fork()) == 0:
            asyncio.run(run_until(*sys.argv[1:], point))
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            print(point)
            sys.exit(status)
