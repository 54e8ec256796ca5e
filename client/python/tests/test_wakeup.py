"""A task that waits for a latch wakes, whoever sets the latch."""

import asyncio
import signal
import threading
from unittest import mock

from stepkeep._runtime.drive import Latch, Wait
from stepkeep._runtime.wakeup import Sleeper, waking_together


async def sleeping_on(latch, sleeper=None):
    """Returns a task that has begun to wait for a latch."""
    task = asyncio.create_task(Wait(latch).drive(sleeper))
    await asyncio.sleep(0)
    assert latch.wakers
    return task


async def test_tasks_resume_in_the_order_of_their_waking_however_they_are_woken():
    latches = [Latch() for _ in range(4)]
    sleepers = [Sleeper() for _ in latches]
    tasks = [await sleeping_on(latch, sleeper) for latch, sleeper in zip(latches, sleepers, strict=True)]
    resumed = []
    for task in tasks:
        task.add_done_callback(resumed.append)
    order = [2, 1, 3, 0]
    for index in order:
        if index % 2:
            sleepers[index].finish(None)
        else:
            latches[index].set(None)
    await asyncio.wait(tasks)
    assert resumed == [tasks[index] for index in order]


async def test_tasks_that_are_woken_together_keep_their_order_and_cost_one_write(monkeypatch):
    latches = [Latch() for _ in range(4)]
    tasks = [await sleeping_on(latch) for latch in latches]
    resumed = []
    for task in tasks:
        task.add_done_callback(resumed.append)
    loop = asyncio.get_running_loop()
    call_soon_threadsafe = mock.Mock(wraps=loop.call_soon_threadsafe)
    monkeypatch.setattr(loop, "call_soon_threadsafe", call_soon_threadsafe)
    order = [2, 1, 3, 0]

    def set_all():
        with waking_together():
            for index in order:
                latches[index].set(None)

    thread = threading.Thread(target=set_all)
    thread.start()
    await asyncio.wait(tasks)
    thread.join()
    assert resumed == [tasks[index] for index in order]
    assert call_soon_threadsafe.call_count == 1


async def test_a_cancellation_wins_over_a_waking_that_is_under_way(caplog):
    latch = Latch()
    task = await sleeping_on(latch)
    latch.set(None)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert not latch.wakers
    assert not caplog.records


async def test_a_signal_handler_wakes_a_loop_that_has_nothing_else_to_do():
    latch = Latch()
    previous = signal.signal(signal.SIGUSR1, lambda number, _: latch.set(number))
    sender = threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    sender.start()
    try:
        await Wait(latch).drive()
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, previous)
    assert latch.value == signal.SIGUSR1
