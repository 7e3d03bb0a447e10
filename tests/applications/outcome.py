"""What a run left behind. Whatever is missing there reads as None, or as empty."""

import csv
import json
import math
import re
from collections import namedtuple
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from modes import WARPS

FIGURE = re.compile(r"figure (.+) = (\S+)\n")

MeterCall = namedtuple("MeterCall", "phase call status value")
# `warps` follows from the launch's sizes.
TracedKernel = namedtuple("TracedKernel", "kernel warps microseconds")
LoggedKernel = namedtuple("LoggedKernel", "kernel warps counted_warps")


def warps_of(grid, block):
    return math.prod(grid) * math.ceil(math.prod(block) / 32)


@dataclass
class Outcome:
    title: str
    folder: Path
    # None if it ran out of time.
    status: int | None
    seconds: float
    ended: float

    def text(self, name):
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def stdout(self):
        return self.text("stdout")

    @property
    def runs(self):
        return len(re.findall(r"\] run \d+ of", self.text("stderr"))) or 1

    @property
    def figures(self):
        return {name: float(value) for name, value in FIGURE.findall(self.text("stderr"))}

    @cached_property
    def results(self):
        return json.loads(self.text("out.json") or "{}")

    @property
    def notes(self):
        return self.results.get("otherData", self.results).get("notes", [])

    @property
    def entries(self):
        return {entry["name"]: entry for entry in self.results.get("entries", [])}

    def value(self, entry, metric):
        return self.entries.get(entry, {}).get("values", {}).get(metric)

    def entry_with(self, part):
        """The only entry with that in its name."""
        found = [entry for name, entry in self.entries.items() if part in name]
        return found[0] if len(found) == 1 else {"calls": None, "seconds": None, "values": {}}

    def sum_of_entries(self, metric):
        values = [self.value(name, metric) for name in self.entries]
        return None if None in values else sum(values)

    def events(self, category):
        events = [
            event for event in self.results.get("traceEvents", []) if event.get("cat") == category
        ]
        return sorted(events, key=lambda event: event["ts"])

    def traced_kernels(self):
        return [
            TracedKernel(
                event["name"], warps_of(event["args"]["grid"], event["args"]["block"]), event["dur"]
            )
            for event in self.events("kernel")
        ]

    def sum_of_track(self):
        track = self.events("counter")
        # Tracks cover the whole GPU, so slices before the program's work are left out. A slice ends
        # with a sample, up to 1 ms after the next one's time.
        first = min(kernel["ts"] for kernel in self.events("kernel")) - 1000
        steps = [step for step in pairwise(track) if step[1]["ts"] > first]
        return sum(
            each["args"]["value"] * (later["ts"] - each["ts"]) / 1e6 for each, later in steps
        )

    def meter_calls(self):
        rows = (line.split("\t") for line in self.text("meter.tsv").splitlines())
        return [MeterCall(*row[:2], *map(int, row[2:])) for row in rows]

    def papi_value(self, phase):
        stops = [call for call in self.meter_calls() if call[:2] == (phase, "PAPI_stop")]
        is_counted = stops and all(stop.status == 0 for stop in stops)
        return sum(stop.value for stop in stops) if is_counted else None

    def logged_kernels(self):
        def kernel(row):
            grid, block = (
                [int(row[size + axis]) for axis in "XYZ"]
                for size in ["gridsize", "threadblocksize"]
            )
            counted = float(row[WARPS]) if row[WARPS] else None
            return LoggedKernel(row["method"], warps_of(grid, block), counted)

        lines = (line for line in self.text("log.csv").splitlines() if not line.startswith("#"))
        return [kernel(row) for row in csv.DictReader(lines) if row["gridsizeX"]]

    @property
    def ending(self):
        return "out of time" if self.status is None else f"status {self.status}"

    def describe(self):
        errors = FIGURE.sub("", self.text("stderr")).splitlines()[-15:]
        lines = [
            f"{self.title}: {self.ending} after {self.seconds:.1f} s, in {self.folder}",
            *(f"  stderr: {line[:300]}" for line in errors),
            *(f"  note: {note}" for note in self.notes),
            *(f"  meter: {call}" for call in self.meter_calls() if call.status),
        ]
        return "\n".join(lines)
