"""Reads a profile, and holds it to the rules of Chrome's Trace Event Format that viewers rely on."""

import json
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

# By phase: metadata, complete events, counters, and the start and finish of a flow.
FIELDS = {
    "M": {"args": dict},
    "X": {"cat": str, "ts": Decimal, "dur": Decimal, "args": dict},
    "C": {"ts": Decimal, "args": dict},
    "s": {"cat": str, "ts": Decimal, "id": int},
    "f": {"cat": str, "ts": Decimal, "id": int, "bp": str},
}


def track_of(event):
    return event["pid"], event["tid"]


def end_of(event):
    return event["ts"] + event["dur"]


class ChromeTrace:
    def __init__(self, path):
        # Decimals keep the sum of a start and a duration exact.
        document = json.loads(Path(path).read_bytes().decode("utf-8"), parse_float=Decimal)
        assert document["displayTimeUnit"] in ("ms", "ns")
        self.origin_ns = document["otherData"]["monotonic_origin_ns"]
        self._events = defaultdict(list)
        for event in document["traceEvents"]:
            for field, kind in {"name": str, "pid": int, "tid": int, **FIELDS[event["ph"]]}.items():
                assert isinstance(event[field], kind), event
            assert event.get("ts", 0) >= 0 and event.get("dur", 0) >= 0, event
            assert 0 <= event["pid"] < 2**31 and 0 <= event["tid"] < 2**31, event
            self._events[event["ph"]].append(event)
        assert all(type(value) is int for each in self._events["C"] for value in each["args"].values())
        self.processes, self.tracks = self._names()
        self._check_nesting()
        self.arrows = self._arrows()

    def slices(self, category):
        found = [each for each in self._events["X"] if each["cat"] == category]
        return sorted(found, key=lambda each: each["ts"])

    def counter(self, name):
        return sorted(
            (each for each in self._events["C"] if each["name"] == name), key=lambda each: each["ts"]
        )

    def time_of(self, monotonic_ns):
        return Decimal(monotonic_ns - self.origin_ns) / 1000

    def _names(self):
        names = {"process_name": {}, "thread_name": {}}
        for event in self._events["M"]:
            key = event["pid"] if event["name"] == "process_name" else track_of(event)
            names[event["name"]][key] = event["args"]["name"]
        return names.values()

    def _check_nesting(self):
        stacks = defaultdict(list)
        for event in sorted(self._events["X"], key=lambda each: (each["ts"], -each["dur"])):
            stack = stacks[track_of(event)]
            while stack and end_of(stack[-1]) <= event["ts"]:
                stack.pop()
            assert not stack or end_of(event) <= end_of(stack[-1]), f"{event} overlaps {stack[-1]}"
            stack.append(event)

    def _arrows(self):
        """Pairs of slices. Each end of a flow must lie in a slice of its track, and the start come first."""
        slices = {(track_of(each), each["ts"]): each for each in self._events["X"]}
        starts = {(each["cat"], each["name"], each["id"]): each for each in self._events["s"]}
        assert len(starts) == len(self._events["s"]) == len(self._events["f"])
        pairs = []
        for finish in self._events["f"]:
            start = starts.pop((finish["cat"], finish["name"], finish["id"]))
            assert start["ts"] < finish["ts"] and finish["bp"] == "e", finish
            pairs.append([slices[track_of(each), each["ts"]] for each in (start, finish)])
        return pairs
