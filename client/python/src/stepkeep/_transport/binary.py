"""Runs the stepkeep binary to save and restore directories, so that this delicate code exists only once."""

import base64
import contextlib
import json
import os
import subprocess
from collections.abc import Mapping
from typing import Any

from stepkeep import _pb as pb
from stepkeep._errors import refused
from stepkeep._runtime.drive import offload
from stepkeep._transport.connection import Connection


def blob_name(blob: pb.BlobRef) -> dict[str, Any]:
    return {"sha256": base64.b64encode(blob.sha256).decode(), "size": blob.size}


async def ask_binary(connection: Connection, request: Mapping[str, Any]) -> Any:
    """Sends one request to the binary. Returns its reply, or raises its error."""
    binary = os.environ.get("STEPKEEP_BIN") or "stepkeep"
    command = [binary, "workspace", "sdk", "--addr", connection.address]
    pipe = subprocess.PIPE
    env = os.environ | connection.access.variables
    try:
        # In its own session, the binary does not get the Ctrl-C that only begins a worker's drain.
        process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True)
    except OSError as error:
        raise OSError(f"{binary} cannot be run ({error.strerror}); put it on PATH, or set STEPKEEP_BIN") from None
    stdin = process.stdin
    stdout = process.stdout
    stderr = process.stderr
    assert stdin and stdout and stderr

    def converse() -> tuple[bytes, bytes]:
        with process:
            with contextlib.suppress(BrokenPipeError):  # its stderr says why it exited
                stdin.write(json.dumps(request).encode() + b"\n")
            return stdout.read(), stderr.read()

    try:
        answer, complaint = await offload(converse)
    finally:
        stdin.close()  # closing stdin stops the binary
    if not answer:
        raise OSError(f"{binary} gave no answer: {complaint.decode(errors='replace').strip()}")
    reply = json.loads(answer)
    if "error" in reply:
        raise refused(reply["error"]["reason"], reply["error"]["message"])
    return reply
