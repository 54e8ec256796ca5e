import os
import shutil
import signal
import subprocess
import threading

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from processes import Sidecar, eventually

import stepkeep
from stepkeep.langgraph import StepkeepSaver


class Guarded(Sidecar):
    """A sidecar with mutual TLS, whose tokens are limited to the prefix of LangGraph's threads."""

    def __init__(self, home):
        self.home, self.address = home, "127.0.0.1:0"
        for name in ("server", "client"):
            command = f"openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
            command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
            subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
        self.file = f"--tokens={home}/tokens.json"
        self.kept, self.revoked = (
            self.cli("token", "add", name, "agent", "--prefix=langgraph/", self.file)["secret"]
            for name in ("kept", "revoked")
        )
        self.tls = {
            "tls_ca": home / "server.pem",
            "client_cert": home / "client.pem",
            "client_key": home / "client.key",
        }
        flags = f"--tls-cert={home}/server.pem", f"--tls-key={home}/server.key", f"--tls-client-ca={home}/client.pem"
        super().__init__(home / "data", self.file, *flags)


@pytest.fixture(scope="module")
def guarded(binary, tmp_path_factory):
    if not shutil.which("openssl") and os.environ.get("CI") != "true":
        pytest.skip("needs openssl on PATH")
    running = Guarded(tmp_path_factory.mktemp("access"))
    yield running
    running.kill()


def test_a_token_and_certificates_reach_the_sidecar_and_the_binary_that_saves_a_workspace(guarded, tmp_path):
    def save():
        return stepkeep.checkpoint("c", 1, workspace=tmp_path).number

    with stepkeep.Client(guarded.address, first_contact=30, token=guarded.kept, **guarded.tls) as client:
        assert client.execute("langgraph/saves", save) == 1
        assert client.memory("langgraph/notes").list() == []
        with pytest.raises(stepkeep.Forbidden, match='start with "langgraph/"'):
            client.execute("other", save)
        with pytest.raises(stepkeep.Forbidden):
            client.execute("langgraph/strays", client.memory("other").list)
        assert client.execute("langgraph/strays", lambda: "not failed") == "not failed"


def test_each_address_of_a_list_has_its_own_tls_and_a_token_that_none_knows_is_an_error(guarded):
    addresses = [guarded.address.replace("127.0.0.1", "localhost"), guarded.address]
    with stepkeep.Client(addresses, first_contact=30, token=guarded.kept, **guarded.tls) as client:
        assert client.execute("langgraph/listed", lambda: 1) == 1
    with stepkeep.Client(addresses, first_contact=30, token="unknown", **guarded.tls) as client:
        for _ in range(2):
            with pytest.raises(stepkeep.Forbidden):
                client.execute("langgraph/listed", lambda: 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_variables_serve_as_well_with_a_token_file_as_windows_saves_it(guarded, monkeypatch, tmp_path, encoding):
    (tmp_path / "token").write_text(guarded.kept + "\r\n", encoding)
    for name, path in {"token_file": tmp_path / "token", **guarded.tls}.items():
        monkeypatch.setenv(f"STEPKEEP_{name.upper()}", str(path))
    with stepkeep.Client(guarded.address, first_contact=30) as client:
        assert client.execute("langgraph/variables", lambda: 1) == 1


def test_an_agents_token_saves_a_thread_but_cannot_delete_it(guarded):
    checkpoint = empty_checkpoint()
    with StepkeepSaver(guarded.address, token=guarded.kept, **guarded.tls) as saver:
        saved = saver.put({"configurable": {"thread_id": "t", "checkpoint_ns": ""}}, checkpoint, {}, {})
        with pytest.raises(stepkeep.Forbidden, match="admin"):
            saver.delete_thread("t")
        assert saver.get_tuple(saved).checkpoint["id"] == checkpoint["id"]


def test_a_revoked_token_stops_a_waiting_workflow_and_every_later_call(guarded, meanwhile):
    running = threading.Event()

    def revoke():
        assert running.wait(30)
        subprocess.run(["stepkeep", "token", "remove", "revoked", guarded.file], check=True, capture_output=True)
        guarded.process.send_signal(signal.SIGHUP)

    def wait():
        running.set()
        stepkeep.receive("never", int)

    meanwhile(revoke)
    with stepkeep.Client(guarded.address, first_contact=30, token=guarded.revoked, **guarded.tls) as client:
        for _ in range(2):
            with pytest.raises(stepkeep.Forbidden, match="STEPKEEP_TOKEN"):
                client.execute("langgraph/waits", wait)


def test_a_failed_first_contact_names_its_likely_cause(guarded, sidecar):
    def complaint(client):
        with pytest.raises(stepkeep.NoSidecar) as raised:
            client.start("n", "w")
        # On a busy machine it can give up before its first handshake has ended.
        return "no reply" not in str(raised.value) and str(raised.value)

    for address, options, cause in [
        (guarded.address.removeprefix("tls://"), {}, "probably serves TLS"),
        (guarded.address, guarded.tls | {"tls_ca": guarded.home / "client.pem"}, "certificate is not trusted"),
        (guarded.address, {"tls_ca": guarded.home / "server.pem"}, "wants a valid client certificate"),
        (f"tls://{sidecar.address}", {}, "does not serve TLS"),
    ]:
        with stepkeep.Client(address, first_contact=0.05, **options) as client:
            assert cause in eventually(lambda client=client: complaint(client))


def test_what_is_malformed_or_unsafe_is_refused_at_once(guarded):
    # A client connects at its first call, so nothing here leaves the machine.
    home = guarded.home
    for options, cause in [
        ({"token": "s"}, "in the clear"),
        ({"token": "two words"}, "one word"),
        ({"tls_ca": home / "absent"}, "cannot be read"),
        ({"tls_ca": home / "client.key"}, "no certificate in PEM"),
        ({"client_cert": home / "client.pem"}, "needs both"),
        (guarded.tls | {"client_key": home / "server.key"}, "no certificate and key"),
    ]:
        with pytest.raises(stepkeep.Invalid, match=cause):
            stepkeep.Client("sidecar.invalid:7420", **options)
    with pytest.raises(TypeError, match="tls_cert"):
        stepkeep.Client(tls_cert="typo")
    stepkeep.Client("sidecar.invalid:7420", token="s", insecure=True).close()
    stepkeep.Client("tls://sidecar.invalid:7420", token="s").close()
