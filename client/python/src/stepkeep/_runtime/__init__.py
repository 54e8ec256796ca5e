"""Concurrency that works with or without an event loop: latches, waits and their time limits."""
