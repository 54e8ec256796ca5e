import asyncio
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import payment_agent
import pytest
from apis import Effect
from processes import Sidecar, eventually

import stepkeep


def agent(sidecar, *arguments):
    command = [sys.executable, Path(__file__).with_name("crashing_agent.py"), sidecar.address, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def resume(client, workflow_id, effect):
    def workflow():
        stepkeep.run("first", effect)
        stepkeep.run("plain", effect)
        stepkeep.run("guarded", effect, at_most_once=True)

    client.execute(workflow_id, workflow)


@pytest.mark.parametrize(("signal_name", "status"), [("SIGKILL", -signal.SIGKILL), ("SIGINT", 0)])
def test_a_plain_step_runs_again_with_the_same_key(sidecar, client, signal_name, status):
    process, effect = agent(sidecar, signal_name, signal_name, "plain"), Effect()
    key = process.communicate()[0].splitlines()[1].split()[2]
    assert process.returncode == status
    resume(client, signal_name, effect)
    assert [(step.id, step.attempt) for step in effect.steps] == [("plain", 2), ("guarded", 1)]
    assert effect.steps[0].idempotency_key == key


def test_a_killed_guarded_step_is_uncertain_and_never_repeated(sidecar, client):
    effect = Effect()
    assert len(agent(sidecar, "killed", "SIGKILL", "guarded").communicate()[0].splitlines()) == 3
    with pytest.raises(stepkeep.Uncertain):
        resume(client, "killed", effect)
    sidecar.cli("resolve", "killed", "guarded", "--done", "null")
    resume(client, "killed", effect)
    assert effect.count == 0


async def test_a_payment_in_plain_asyncio_survives_a_kill_at_any_point(sidecar, aio_client, tmp_path):
    command = [sys.executable, payment_agent.__file__, sidecar.address, tmp_path]
    points = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert points > 20
    expected = ["book-fast", "hold", "refund-car", "fee", "tax"]

    async def check(workflow_id):
        shop = payment_agent.Shop(tmp_path, workflow_id)
        assert await aio_client.execute(workflow_id, shop.checkout) == expected
        assert sorted(what for _, what in shop.payments()) == sorted(expected)

    await asyncio.gather(*(check(f"payment-{point}") for point in range(points + 1)))


def test_a_frozen_owner_that_wakes_begins_no_step(sidecar, client):
    with agent(sidecar, "frozen", "SIGSTOP", "first") as process:
        try:
            assert process.stdout.readline().startswith("first")
            resume(client, "frozen", Effect())
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.stdout.read() == "LeaseLost\n"


def test_a_sidecar_restart_during_a_body_reruns_nothing_and_closing_leaves_no_thread(binary, tmp_path):
    own, restarts, before = Sidecar(tmp_path), [], set(threading.enumerate())

    def body(size):
        for restart in restarts:  # a sidecar serves a moment before it prints its address
            restart.join()
        own.kill()
        restarts.append(threading.Thread(target=own.start))
        restarts[-1].start()
        return bytes(size)

    def workflow():
        return len(stepkeep.run("plain", body, 1) + stepkeep.run("guarded", body, 1 << 20, at_most_once=True))

    try:
        with stepkeep.Client(own.address) as client:
            assert client.execute("restart", workflow) == 1 + (1 << 20)
    finally:
        for restart in restarts:
            restart.join()
        own.kill()
    assert len(restarts) == 2
    eventually(lambda: not [t for t in set(threading.enumerate()) - before if t.name == "stepkeep"])
    with pytest.raises(stepkeep.Closed):
        client.signal("restart", "go")


def test_a_failed_first_contact_says_how_to_start_a_sidecar():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        client = stepkeep.Client(f"127.0.0.1:{reserved.getsockname()[1]}", first_contact=0.05)
        with client, pytest.raises(stepkeep.NoSidecar, match="stepkeep serve"):
            client.execute("nowhere", list)


@pytest.mark.parametrize("address", ["localhost", "http://localhost:7420", "localhost:99999", "unix://"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(stepkeep.Invalid, match="is not an address"):
        stepkeep.Client(address)
