"""An agent that sends itself a signal in the first attempt of one step, and prints each effect."""

import os
import signal
import sys

import stepkeep

address, workflow_id, signal_name, victim = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored


def effect():
    step = stepkeep.current_step()
    print(step.id, step.attempt, step.idempotency_key, flush=True)
    if step.id == victim:
        os.kill(os.getpid(), signal.Signals[signal_name])


def workflow():
    stepkeep.run("first", effect)
    stepkeep.run("plain", effect)
    stepkeep.run("guarded", effect, at_most_once=True)


try:
    stepkeep.Client(address).execute(workflow_id, workflow, lease_ttl=1 if signal_name == "SIGSTOP" else None)
except (stepkeep.LeaseLost, KeyboardInterrupt) as stop:
    print(type(stop).__name__)
