"""Rates of work. A load does fixed work per step, so its rate against a bare run is its part of the GPU."""

import bisect
from dataclasses import dataclass

# A share starts with up to 15 ms of stored allowance, which lasts 60 ms under a ceiling of 75.
SETTLE_SECONDS = 0.25
BARE_SETTLE_SECONDS = 0.1


@dataclass(frozen=True)
class Timeline:
    """When a run began and when each of its steps ended, on the machine's monotonic clock."""

    moments: list[float]

    def steps_done(self, moment):
        """Counts the step in progress by the part of its time that has passed."""
        after = min(max(bisect.bisect_right(self.moments, moment), 1), len(self.moments) - 1)
        begun, ended = self.moments[after - 1], self.moments[after]
        return after - 1 + min(max((moment - begun) / (ended - begun), 0), 1)

    def rate(self, begin, end):
        return (self.steps_done(end) - self.steps_done(begin)) / (end - begin)

    def longest_step(self):
        return max(ended - begun for begun, ended in zip(self.moments, self.moments[1:], strict=False))


def run_together(workers, seconds):
    for worker in workers:
        worker.wait_until_ready()
    for worker in workers:
        worker.send("run", seconds)
    return [Timeline(worker.receive()) for worker in workers]


def settled_rates(workers, seconds=1.0, settle=SETTLE_SECONDS):
    """Steps per second of each worker, over the time in which all of them were running."""
    timelines = run_together(workers, settle + seconds)
    begin = max(timeline.moments[0] for timeline in timelines) + settle
    end = min(timeline.moments[-1] for timeline in timelines)
    return [timeline.rate(begin, end) for timeline in timelines]


def full_rate(bare, waiting=()):
    """The waiting workers finish starting first, because starting uses the GPU."""
    for worker in waiting:
        worker.wait_until_ready()
    return settled_rates([bare], 0.3, BARE_SETTLE_SECONDS)[0]


def percent_of_bare(bare, workers, seconds=1.0):
    """Runs the bare worker alone, then the others together."""
    full = full_rate(bare, workers)
    return [100 * rate / full for rate in settled_rates(workers, seconds)]
