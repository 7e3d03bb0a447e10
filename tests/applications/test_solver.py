"""programs/solver.cu, on cuBLAS and cuSPARSE"""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from math import ceil
from statistics import mean

from case import Case, under
from every_mode import EveryMode
from launches import by_ncu, in_phases, named
from modes import (
    PER_KERNEL,
    REGIONS,
    SASS_PAPI,
    TRACE,
    UNMEASURED,
    WARPS,
    command,
    named_regions,
    papi,
)
from program import Program

SIDE = 64
M, N, K = 32 * SIDE, 24 * SIDE, 32 * SIDE
DGEMM_FLOPS = 2 * (2 * M * N * K)
# The metric of each kernel, and its launches times its threads times a thread's operations.
OWN_FLOPS = {
    "new_direction": ("flops_fp64", 8 * SIDE**3 * 2),
    "short_chain": ("flops_fp32", 20 * 256 * (2 * 64 + 1)),
    "wide_chain": ("flops_fp32", 3 * 1056 * 256 * 2 * 13000),
    "narrow_chain": ("flops_fp32", 3 * 32 * 256 * 2 * 52000),
}
LONG_FLOPS = OWN_FLOPS["wide_chain"][1] + OWN_FLOPS["narrow_chain"][1]
NEIGHBOURS = 6 * SIDE * SIDE * (SIDE - 1)
COPIED_BYTES = {"pinned": 8 * (M * K + K * N), "pageable": 4 * (SIDE**3 + 1) + 12 * NEIGHBOURS}
OWN_LAUNCHES = {
    "fill_vector": 4,
    "new_direction": 8,
    "short_chain": 20,
    "wide_chain": 3,
    "narrow_chain": 3,
}

# The driver keeps an H100 busy for this long before a context's first kernel. No record has that.
SET_UP_MICROSECONDS = 6

LAUNCH_VALUES = "stat --per-kernel -e launch__*"
NAMES_IN_NCU = {"launch__theoretical_occupancy": "sm__maximum_warps_per_active_cycle_pct"}
ROOFLINE = "stat -g roofline --per-kernel -e flops_fp32,flops_fp64"
TENSOR = "flops_tensor_fp64"
DURATION, CYCLES = "gpu__time_duration.sum", "sm__cycles_elapsed.max"
ACTIVE, ELAPSED = "sm__cycles_active.sum", "sm__cycles_elapsed.sum"


def instructions(letter):
    """With the operations of each."""
    weights = {"add": 1, "mul": 1, "fma": 2}
    return {
        f"smsp__sass_thread_inst_executed_op_{letter}{operation}_pred_on.sum": weight
        for operation, weight in weights.items()
    }


FLOPS = {"flops_fp32": instructions("f"), "flops_fp64": instructions("d")}


def total(metric, launches):
    return sum(launch.metrics[metric] for launch in launches)


def blocks_by_shared_memory(metrics):
    """With all 228 KiB of an H100's SM. Nsight Compute goes by the driver's carve-out."""
    own = sum(metrics[f"launch__shared_mem_per_block_{kind}"] for kind in ["static", "dynamic"])
    return (228 << 10) // (128 * ceil((own + 1024) / 128))


class KernelTimes:
    # Parts of the names of kernels whose traced time is too unsteady to compare with.
    unsteady = ()

    @under(PER_KERNEL, command("stat --per-kernel --multiplex"), TRACE)
    def test_times_of_kernels_are_the_traced_ones(self, exact, multiplexed, trace):
        traced = defaultdict(list)
        for kernel in trace.traced_kernels():
            traced[kernel.kernel].append(kernel.microseconds)
        self.expect_between("traced names", len(traced), len(OWN_LAUNCHES), 20)
        for run, (name, times) in product([exact, multiplexed], traced.items()):
            if any(part in name for part in self.unsteady):
                continue
            entry = run.entries.get(name, {})
            each = 1e6 * entry["seconds"] / entry["calls"] if entry.get("seconds") else None
            set_up = SET_UP_MICROSECONDS if run is exact and name == "fill_vector" else 0
            expected = mean(times) + set_up / len(times)
            self.expect_near(f"us a call of {name[:60]}", each, expected, 0.1, or_by=1.5)


class LargeSolver(KernelTimes, Case):
    program = Program("solver 128", needs_quiet=True)


class Solver(KernelTimes, EveryMode, Case):
    # This matrix fits L2 in part, so under bare tracing csrmv takes 13 or 15.3 us, by what ran
    # before. LargeSolver checks that kernel's time.
    unsteady = ("csrmv",)
    program = Program(f"solver {SIDE}", tools=("ncu",), needs_quiet=True)
    phases = ("pageable", "solve", "long", "short", "pinned", "dgemm")
    own_kernels = ("new_direction", "short_chain", "wide_chain", "narrow_chain")

    def launches(self):
        return by_ncu(self.program, (WARPS, DURATION, CYCLES, ACTIVE, ELAPSED))

    def flops_by_ncu(self, event, phases):
        launches = by_ncu(self.program, (*FLOPS["flops_fp32"], *FLOPS["flops_fp64"]))
        chosen = in_phases(phases, launches)
        return sum(weight * total(metric, chosen) for metric, weight in FLOPS[event].items())

    @under(command("stat -e flops_fp32,flops_fp64"))
    def test_sass(self, run):
        for event in FLOPS:
            expected = self.flops_by_ncu(event, [None, *self.phases])
            self.expect_equal(event, run.value("", event), expected)
        self.expect_note(run, "tensor")

    @under(SASS_PAPI)
    def test_sass_through_papi(self, run):
        self.expect_no_failed_call(run)
        self.expect_equal("flops_fp32 of long, by arithmetic", run.papi_value("long"), LONG_FLOPS)
        for phase in self.phases:
            expected = self.flops_by_ncu("flops_fp32", [phase])
            self.expect_equal(f"flops_fp32 of {phase}", run.papi_value(phase), expected)

    @under(command(f"stat -e {TENSOR}"), papi(TENSOR), named_regions(TENSOR))
    def test_tensor_flops(self, stat, through_papi, regions):
        self.expect_equal(f"{TENSOR} of stat", stat.value("", TENSOR), DGEMM_FLOPS)
        for phase, expected in [("dgemm", DGEMM_FLOPS), ("solve", 0)]:
            self.expect_equal(f"PAPI's, of {phase}", through_papi.papi_value(phase), expected)
            self.expect_equal(f"the region {phase}'s", regions.value(phase, TENSOR), expected)

    @under(command(ROOFLINE), command(f"{ROOFLINE} --rerun"))
    def test_the_multiplexed_roofline_has_the_exact_flops(self, estimated, exact):
        for part, (metric, flops) in OWN_FLOPS.items():
            title, entry = f"{metric} of {part}", estimated.entry_with(part)
            self.expect_equal(f"exact {title}", exact.entry_with(part)["values"].get(metric), flops)
            # The truth must lie within the stated uncertainty, which must be small.
            stated = entry.get("estimates", {}).get(metric, {}).get("uncertainty", 0)
            room = min(stated, 0.01 * flops)
            self.expect_near(title, entry["values"].get(metric), flops, 1e-9, or_by=room)

    @under(command(LAUNCH_VALUES), command(f"{LAUNCH_VALUES} --multiplex"))
    def test_launch_values_are_ncus(self, *runs):
        metrics = tuple(metric["name"] for metric in runs[0].results["metrics"])
        names = {metric: NAMES_IN_NCU.get(metric, metric) for metric in metrics}
        for part in ["new_direction", "wide_chain", "gemm"]:
            theirs = named(part, by_ncu(self.program, tuple(names.values())))
            for run, metric in product(runs, metrics):
                value = run.entry_with(part)["values"].get(metric)
                expected = total(names[metric], theirs) / len(theirs)
                if metric == "launch__occupancy_limit_shared_mem":
                    expected = blocks_by_shared_memory(theirs[0].metrics)
                # Nsight Compute prints two decimals.
                self.expect_near(f"{metric} of {part}", value, expected, 0, or_by=0.005)

    @under(command(f"stat --per-kernel -g summary -e {DURATION},{CYCLES}"))
    def test_times_and_activity_of_long_kernels_are_ncus(self, run):
        for part in ["wide_chain", "narrow_chain", "gemm"]:
            values, theirs = run.entry_with(part)["values"], named(part, self.launches())
            activity = 100 * total(ACTIVE, theirs) / total(ELAPSED, theirs)
            title = f"{part} ({total(DURATION, theirs) / len(theirs) / 1e3:.0f} us)"
            self.expect_near(f"sm_activity of {title}", values.get("sm_activity"), activity, 0.1)
            for metric in [DURATION, CYCLES]:
                self.expect_near(f"its {metric}", values.get(metric), total(metric, theirs), 0.1)

    @under(REGIONS, TRACE)
    def test_times_of_copies_are_the_traced_ones(self, run, trace):
        # The host limits the speed of pageable copies, which differs more from run to run.
        for memory, share in [("pinned", 0.2), ("pageable", 0.6)]:
            copies = [
                copy
                for copy in trace.events("memcpy")
                if copy["args"]["from"] == memory and copy["args"]["bytes"] >= 1 << 20
            ]
            copied = sum(copy["args"]["bytes"] for copy in copies)
            self.expect_equal(f"traced {memory} bytes", copied, COPIED_BYTES[memory])
            seconds = run.entries.get(memory, {}).get("seconds")
            traced = sum(copy["dur"] for copy in copies)
            self.expect_near("us of their region", seconds and 1e6 * seconds, traced, share)
            bandwidth = run.value(memory, "dram_bandwidth")
            self.expect_between("its GB/s", bandwidth, 0, run.figures["peak GB/s"])


class SolverExit(Case):
    program = Program("solver 16", needs_quiet=True)

    @under(TRACE, times=50)
    def test_trace_ends_cleanly(self, run):
        kernels = run.traced_kernels()
        calls = {name: len(named(name, kernels)) for name in OWN_LAUNCHES}
        self.expect(calls == OWN_LAUNCHES, f"traced launches: {calls}")
        self.expect_equal("notes", len(run.notes), 0)

    @under(UNMEASURED, replace(TRACE, is_parallel=False), times=3)
    def test_trace_adds_little_after_main(self, *runs):
        alone, traced = (run.ended - run.figures["end of main"] for run in runs)
        self.is_shown = True
        self.expect_between(f"seconds after main, beside {alone:.3f}", traced, 0, alone + 0.5)
