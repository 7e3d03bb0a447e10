#!/usr/bin/env python3
"""Measures a PAPI with cuptie beside a stock PAPI and bare CUPTI calls, in one run."""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import chart
import command_costs
from rows import (
    Row,
    Samples,
    below,
    faster,
    figure,
    output,
    percentile_99,
    reported,
    samples_of,
    within,
)

# Of 64 calls each, so that 100,000 come after the first three.
REGION_ROUNDS = 1566
RANGES_IN_A_BATCH = 64


class Bench:
    def __init__(self, ours: Path, stock: Path) -> None:
        self.prefixes = {"cuptie": ours, "stock": stock}
        self.programs = ours / "bin"
        doctor = output([self.programs / "cuptie", "doctor"])
        print(doctor, flush=True)
        found = re.search(r"CUPTI +(.+), API version", doctor)
        if not found:
            sys.exit("`cuptie doctor` names no CUPTI")
        self.cupti = Path(found[1])
        # Stock PAPI finds its libraries only through this.
        os.environ.setdefault("PAPI_CUDA_ROOT", os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        # With a cold kernel cache, the first program would load the driver's PTX compiler before
        # its baseline, and so seem to add less memory than the others.
        self.papi("cuptie", "init", "five", 0)

    def papi(self, who: str, measure: str, metrics: str, rounds: int, **variables: str) -> Samples:
        library = self.prefixes[who] / "lib/libpapi.so"
        command: list[Path | str] = [self.programs / "papi_bench", library, measure, metrics]
        return samples_of([*command, str(rounds)], **variables)

    def in_ranges(self, measure: str, metrics: str, rounds: int) -> Samples:
        return self.papi("cuptie", measure, metrics, rounds, CUPTIE_BACKEND="range")

    def bare(self, metrics: str, rounds: int) -> list[float]:
        return samples_of([self.programs / "bare_bench", self.cupti, metrics, str(rounds)])["ms"]

    def bare_regions(self, metrics: str, rounds: int) -> list[float]:
        command: list[Path | str] = [self.programs / "bare_bench", self.cupti, metrics, str(rounds)]
        return samples_of([*command, str(RANGES_IN_A_BATCH)])["range_ms"]

    def tools(self) -> Iterator[Row]:
        ours, stock = self.papi("cuptie", "tool", "two", 5), self.papi("stock", "tool", "two", 1)
        times = {"cuptie": ours["ms"], "stock": stock["ms"]}
        title = "A tool's reads around 20 kernels and 500 host functions"
        yield replace(below(title, "ms", times["cuptie"], 15), samples=times)
        yield below("Counted in the wrong place by them", "warps", sum(ours["wrong_warps"]), 1)

        times = {who: self.papi(who, "idle", "five", 30)["us"] for who in self.prefixes}
        yield replace(below("PAPI_read after no GPU work", "µs", times["cuptie"], 1), samples=times)
        # Stock PAPI corrupts its heap in this loop.
        pairs = self.papi("cuptie", "idle_reset", "five", 30)["us"]
        yield below("PAPI_read + PAPI_reset after no GPU work", "µs", pairs, 10)
        threads = self.papi("cuptie", "idle_threads", "five", 50)["us"]
        yield below("PAPI_read on 16 threads at once, after no GPU work", "µs", threads, 5)

        launches: Samples = defaultdict(list)
        for mode in ["on", "off"] * 3:
            launches[mode] += self.papi("cuptie", "launches", "five", 2, CUPTIE_CALLBACKS=mode)[
                "ms"
            ]
        title, times = "100,000 tiny launches with the subscriber slot", {"cuptie": launches["on"]}
        yield within(title, times, launches["off"], "without", 10)

    def reads(self) -> Iterator[Row]:
        stock, inexact = self.papi("stock", "read", "two", 200), 0.0
        for measure, title in [
            ("read", "PAPI_read after a kernel, warps and DRAM bytes"),
            ("read_traced", "The same while a tracer has the subscriber slot"),
        ]:
            ours = self.papi("cuptie", measure, "two", 2000)
            inexact += 2000 - ours["exact"][0]
            yield faster(title, "ms", {"cuptie": ours["ms"], "stock": stock["ms"]}, 30)
        five = {who: self.papi(who, "read", "five", 200) for who in self.prefixes}
        times = {who: five[who]["ms"] for who in five}
        yield reported("PAPI_read after a kernel, five metrics", "ms", times)
        inexact += 200 - five["cuptie"]["exact"][0]
        yield below("Inexact warp counts among those", "reads", inexact, 1)
        pairs = {"cuptie": self.papi("cuptie", "read_reset", "five", 200)["ms"]}
        yield within("PAPI_read + PAPI_reset, five metrics", pairs, times["cuptie"], "read", 15)
        memory = {who: five[who]["added_mib"] for who in five}
        yield reported("Resident memory added, five metrics", "MiB", memory)

    def range_reads(self) -> Iterator[Row]:
        times = {"cuptie": self.in_ranges("read", "five", 200)["ms"]}
        times["bare"] = self.bare("five", 200)
        yield within("Range Profiler: PAPI_read, five metrics", times, times["bare"], "bare", 5)
        ours = self.papi("cuptie", "read", "sass", 10_000)
        stock = self.papi("stock", "read", "sass", 200)
        times = {"cuptie": ours["ms"], "stock": stock["ms"], "bare": self.bare("sass", 2000)}
        yield faster("PAPI_read, one sass counter", "ms", times, 2)
        yield below("Memory growth over 10,000 such reads", "MiB", ours["growth_mib"][0], 1)

    def starts(self) -> Iterator[Row]:
        times: Samples = defaultdict(list)
        for who in list(self.prefixes) * 7:
            times[who] += self.papi(who, "init", "five", 0)["init_ms"]
        yield reported("PAPI_library_init and the first add", "ms", times)
        rounds = {"cuptie": 200, "stock": 20}
        times = {who: self.papi(who, "restart", "two", rounds[who])["ms"] for who in rounds}
        title = "PAPI_start + kernel + PAPI_stop, warps and DRAM bytes"
        yield replace(below(title, "ms", times["cuptie"], 1), samples=times)
        libraries = {who: prefix / "lib/libpapi.so" for who, prefix in self.prefixes.items()}
        rounds = {"cuptie": 20, "stock": 1}
        times = {
            who: self.region_calls(libraries[who], rounds[who], metrics="two")[0]["ms"]
            for who in rounds
        }
        title = "A high-level region around a kernel, warps and DRAM bytes"
        yield replace(below(title, "ms", times["cuptie"], 1), samples=times)
        releases = self.in_ranges("release", "five", 5)["ms"]
        yield below("Range Profiler: from PAPI_stop until the release", "ms", releases, 500)

    def unread(self) -> Iterator[Row]:
        runs = self.papi("cuptie", "slowdown", "two", 9)
        for name, title in [("long", "Long kernels"), ("tiny", "100,000 tiny kernels")]:
            times = {"cuptie": runs[f"{name}_counted_ms"]}
            uncounted = runs[f"{name}_uncounted_ms"]
            percent = 1 if name == "long" else 10
            yield within(f"{title}, never read", times, uncounted, "uncounted", percent)
        run = self.papi("cuptie", "background", "two", 10)
        memory = run["added_mib"]
        yield below("Background work, unread", "% of a core", run["core_percent"], 2)
        yield below("Memory growth over those 10 s", "MiB", memory[-1] - memory[0], 1)
        yield below("Missing after them", "warps", abs(run["missing_warps"][0]), 1)

    def instruction_counters(self) -> Iterator[Row]:
        title = "A 1 ms kernel at full issue rate and its read, five metrics"
        ranges = self.in_ranges("step", "five", 100)["ms"]
        times = {"cuptie": self.papi("cuptie", "step", "five", 500)["ms"]}
        yield within(title, times, ranges, "ranges", 0)
        run = self.papi("cuptie", "busy_background", "five", 4)
        first, *later = run["core_percent"]
        title = "Background work beside such kernels, unread"
        yield reported(f"{title}, in the first second", "% of a core", {"cuptie": [first]})
        yield below(f"{title}, later", "% of a core", later, 2)
        yield below("Missing after those kernels", "warps", abs(run["missing_warps"][0]), 1)

    def region_calls(
        self, library: Path, rounds: int, *nesting: str, metrics: str = "five", **variables: str
    ) -> tuple[Samples, str]:
        """Also returns what cuptie's regions wrote."""
        command: list[Path | str] = [self.programs / "region_bench", library, metrics, str(rounds)]
        with tempfile.TemporaryDirectory() as folder:
            written = Path(folder, "regions.json")
            written.touch()
            variables |= {"PAPI_OUTPUT_DIRECTORY": folder, "CUPTIE_OUTPUT": str(written)}
            samples = samples_of([*command, *nesting], **variables)
            return samples, written.read_text(encoding="utf-8")

    def regions(self) -> Iterator[Row]:
        library = self.prefixes["cuptie"] / "lib/libcuptie.so"
        stock, _ = self.region_calls(self.prefixes["stock"] / "lib/libpapi.so", 2)
        ours, _ = self.region_calls(library, 20)
        times = {"cuptie": ours["ms"], "stock": stock["ms"], "bare": self.bare_regions("five", 20)}
        yield reported("A region around a kernel, five metrics", "ms", times)
        ours, _ = self.region_calls(library, 20, metrics="two")
        yield below("The same with warps and DRAM bytes", "ms", ours["ms"], 0.3)
        nested, _ = self.region_calls(library, 20, "nested")
        times = {"cuptie": nested["ms"], "stock": stock["ms"]}
        yield faster("The same inside another region", "ms", times, 10)
        ours, _ = self.region_calls(library, 40, metrics="dram")
        yield reported("The same with DRAM bytes alone", "ms", {"cuptie": ours["ms"]})
        ours, _ = self.region_calls(library, 40, metrics="dram", CUPTIE_BACKEND="range")
        times = {"cuptie": ours["ms"], "bare": self.bare_regions("dram", 40)}
        yield within("That with the Range Profiler", times, times["bare"], "bare", 10)
        for state, variable in [("no events", "CUPTIE_EVENTS"), ("no GPU", "CUDA_VISIBLE_DEVICES")]:
            idle = samples_of(
                [self.programs / "region_bench", library, "five", "1000", "empty"], **{variable: ""}
            )
            yield below(f"An empty region with {state}", "µs", [1000 * ms for ms in idle["ms"]], 5)
        empty, _ = self.region_calls(library, 1000, "empty")
        yield below("An empty region, five metrics", "µs", [1000 * ms for ms in empty["ms"]], 10)

    def many_regions(self) -> Iterator[Row]:
        library = self.prefixes["cuptie"] / "lib/libcuptie.so"
        ours, written = self.region_calls(library, REGION_ROUNDS)
        yield below("Memory growth over 100,000 regions", "MiB", ours["growth_mib"][0], 1)
        region = json.loads(written)["entries"][-1]
        warps = region["values"]["sm__warps_launched:stat=sum:device=0"]
        missing = 800 * 64 * REGION_ROUNDS - warps
        yield below("Missing after those regions", "warps", abs(missing), 1)

    def listing(self) -> Iterator[Row]:
        times: Samples = {}
        for who, prefix in self.prefixes.items():
            began = time.monotonic()
            listed = output([prefix / "bin/papi_native_avail"])
            times[who] = [time.monotonic() - began]
            if "cuda:::sm__warps_launched" not in listed:
                sys.exit(f"{who}'s papi_native_avail lists no GPU events")
        yield faster("papi_native_avail", "s", times, 50)


GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "tools": Bench.tools,
    "reads": Bench.reads,
    "starts": Bench.starts,
    "range-reads": Bench.range_reads,
    "unread": Bench.unread,
    "instruction-counters": Bench.instruction_counters,
    "regions": Bench.regions,
    "many-regions": Bench.many_regions,
    "stat": lambda bench: command_costs.stat(bench.programs),
    "trace": lambda bench: command_costs.trace(bench.programs, bench.cupti),
    "multiplex": lambda bench: command_costs.multiplex(bench.programs),
    "training": lambda bench: command_costs.training(bench.programs),
    "hotspots": lambda bench: command_costs.hotspots(bench.programs),
    "listing": Bench.listing,
}
CONTENDERS = ["cuptie", "stock", "bare", "ncu"]


def cell(values: list[float] | None) -> str:
    if not values:
        return ""
    median = figure(statistics.median(values))
    return f"{median} ({figure(percentile_99(values))})" if len(values) > 1 else median


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path, help="the prefix of a PAPI with cuptie")
    parser.add_argument("stock", type=Path, help="the prefix of the PAPI to compare it with")
    parser.add_argument(
        "groups",
        nargs="*",
        help=f"of {', '.join(GROUPS)}; all by default. many-regions and listing take minutes",
    )
    parser.add_argument("--chart", type=Path, help="write an SVG chart to this file")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")

    bench = Bench(arguments.ours.resolve(), arguments.stock.resolve())
    header = ["Median (99th percentile)", *CONTENDERS, "Result", "Target"]
    print_row(header)
    print_row(["---"] * len(header))
    rows = []
    for group in arguments.groups or GROUPS:
        for row in GROUPS[group](bench):
            rows.append(row)
            cells = [cell(row.samples.get(who)) for who in CONTENDERS]
            target = row.target if row.is_met else f"{row.target}, MISSED"
            print_row([f"{row.title}, {row.unit}", *cells, row.outcome, target])
    if arguments.chart:
        median = statistics.median
        comparisons = [
            (row.title, row.unit, median(row.samples["stock"]), median(row.samples["cuptie"]))
            for row in rows
            if "stock" in row.samples
        ]
        arguments.chart.write_text(chart.draw(comparisons), encoding="utf-8")
    return 0 if all(row.is_met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
