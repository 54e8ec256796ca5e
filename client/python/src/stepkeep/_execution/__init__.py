"""The state of one run of a workflow function: its lease, recorded steps, order of outcomes and timers."""
