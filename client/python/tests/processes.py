"""Real processes for the tests."""

import json
import subprocess
import time


class Sidecar:
    def __init__(self, data, *flags):
        self.data, self.flags = data, flags
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        command = ["stepkeep", "serve", "--data", self.data, "--listen", self.address, *self.flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        line = self.process.stdout.readline()
        assert line.startswith("stepkeep listening on "), line
        self.address = line.split()[-1]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def cli(self, *arguments):
        """Runs a command of the CLI, and returns its JSON."""
        command = ["stepkeep", *arguments, "--addr", self.address, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def eventually(condition):
    """Polls until condition returns something true, and returns that."""
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return found
