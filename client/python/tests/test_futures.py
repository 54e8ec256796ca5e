"""A timeout round another thread's steps goes the same way on a replay."""

import contextvars
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from apis import Leave

import stepkeep

pytestmark = pytest.mark.parametrize("sk", ["blocking"], indirect=True)

DAY = 86400


def visit(sk, fn):
    """Returns what fn returns in an execution that then has no outcome."""
    seen = []

    def cut_short():
        seen.append(fn())
        raise Leave

    with pytest.raises(Leave):
        sk.plain_client.execute(sk.id, cut_short)
    return seen[0]


def is_in_time(timeout, *, slow_body=False, slow_thread=False, wait=lambda future, timeout: future.result(timeout)):
    """What is slow goes on only once the wait is over, or after a moment if that is a thread."""
    waited = threading.Event()

    def quote():
        if slow_thread:
            waited.wait(0.1)
        return stepkeep.run("quote", lambda: waited.wait() if slow_body else None)

    with ThreadPoolExecutor() as pool:
        try:
            wait(pool.submit(contextvars.copy_context().run, quote), timeout)
        except TimeoutError:
            return False
        finally:
            waited.set()
    return True


@pytest.mark.parametrize("method", ["result", "exception"])
def test_a_future_that_was_late_is_late_on_a_replay(sk, method):
    def wait(future, timeout):
        return getattr(future, method)(timeout=timeout)

    assert not visit(sk, lambda: is_in_time(0.01, slow_body=True, wait=wait))
    assert not visit(sk, lambda: is_in_time(DAY, wait=wait))


def test_a_future_that_was_in_time_is_waited_for_on_a_replay(sk):
    assert visit(sk, lambda: is_in_time(DAY))
    assert visit(sk, lambda: is_in_time(0, slow_thread=True))


def test_a_timeout_that_escapes_fails_the_workflow_and_resume_waits_again(sk):
    future = Future()
    with pytest.raises(stepkeep.WorkflowError):
        sk.plain_client.execute(sk.id, lambda: future.result(0))
    future.set_result(7)
    assert sk.plain_client.execute(sk.id, lambda: future.result(0), resume_failed=True) == 7


def test_a_timeout_in_a_body_or_outside_a_workflow_is_no_step(sk):
    future = Future()
    future.set_result(7)
    assert sk.plain_client.execute(sk.id, lambda: stepkeep.run("body", lambda: future.result(0))) == future.result(0)
    assert sk.steps() == {"body": "succeeded"}
