"""Waits for events."""

import time

# Seconds for anything that should happen at once, on a machine that is loaded or stands still for a while.
PATIENCE = 30


def eventually(condition, seconds=PATIENCE, every=0.01):
    """What the function gives, once that is true or the time is up."""
    deadline = time.monotonic() + seconds
    while True:
        # The last look begins after the deadline, so standing still past it fails nothing.
        is_late = time.monotonic() > deadline
        if (value := condition()) or is_late:
            return value
        time.sleep(every)


def until(condition, seconds=PATIENCE, every=0.01):
    """The same, but it must come true."""
    value = eventually(condition, seconds, every)
    assert value, f"still {value!r} after {seconds} s"
    return value
