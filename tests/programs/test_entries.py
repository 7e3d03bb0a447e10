"""An entry keeps its counts beside a bad call, and beside a flood of other names."""

from support import (
    FMAS_PER_BLOCK,
    WARPS,
    WORKLOAD,
    StatCase,
    TraceCase,
    blocks_in,
    needs_simulator,
    python,
)

OWN_ENTRIES = 4096
THE_REST = "aten::neg_, seq = # (the rest)"


class BadCalls(StatCase):
    def test_a_kernel_that_meets_a_capture_keeps_its_other_launches(self):
        counted = self.blocks("--per-kernel", "gpu:0 fma32:1 capture fma32:2 captured fma32:4")
        self.assertEqual(counted, {"fma32": (2, 5)})
        self.assertIn("1 of 3 launches", self.notes)

    def test_a_range_that_ends_in_a_capture_keeps_its_other_calls(self):
        good = "push:r fma32:{} pop"
        # Some of the bad call has been added to the totals by then.
        for middle in ["", "stop", "numbered:70"]:
            bad = f"push:r fma32:2 {middle} fma32:4 capture pop captured"
            counted = self.blocks(
                "--regions", f"gpu:0 {good.format(1)} {bad} fma32:8 {good.format(16)}"
            )
            self.assertEqual(counted["r"], (2, 17))
            self.assertIn("calls left out of region r: 1 of 3", self.notes)

    def test_a_graph_under_sass_counters_costs_a_range_that_call(self):
        steps = "gpu:0 push:r fma32:1 pop push:r fma32:8 graph:2 pop push:r fma32:4 pop"
        entry = self.stat("--regions -e flops_fp32", steps)["r"]
        self.assertEqual(
            (entry["calls"], entry["values"]), (2, {"flops_fp32": 10 * FMAS_PER_BLOCK})
        )
        self.assertIn("calls left out of region r: 1 of 3", self.notes)

    def test_passes_that_cover_different_calls_are_not_joined(self):
        steps = "gpu:0 push:r fma32:1 pop push:r graph:2 pop"
        entry = self.stat(f"--regions --rerun -e {WARPS},flops_fp32", steps)["r"]
        first_passes = [(2, {WARPS: 24}), (1, {"flops_fp32": 2 * FMAS_PER_BLOCK})]
        self.assertIn((entry["calls"], entry["values"]), first_passes)
        self.assertIn("other calls of region r", self.notes)

    def regions(self, middle, **variables):
        code = f"""
regions = cuptie()
def region(blocks, inside=lambda: None):
    gpu.gpu_select(0)
    regions.cuptie_region_begin(b"r")
    gpu.gpu_fma32(blocks, 256, 100)
    inside()
    regions.cuptie_region_end(b"r")
region(1)
{middle}
region(4)
"""
        self.run_here(python(code), CUPTIE_EVENTS=WARPS, CUPTIE_OUTPUT="out.json", **variables)
        return blocks_in(self.load()), str(self.load()["notes"])

    @needs_simulator
    def test_a_named_region_that_ends_on_another_gpu_keeps_its_other_calls(self):
        bad = "region(2, lambda: (regions.cuptie_region_write(None), gpu.gpu_select(1)))"
        for backend in ["range", "profiler", "sampled"]:
            counted, notes = self.regions(bad, SIM_GPUS="GH100,GH100", CUPTIE_BACKEND=backend)
            self.assertEqual(counted, {"r": (2, 5)})
            self.assertIn("calls left out of region r: 1 of 3", notes)

    def test_a_named_region_keeps_what_was_saved_before_its_gpu_was_lost(self):
        reset = "ctypes.CDLL('libcuda.so.1').cuDevicePrimaryCtxReset_v2(0)"
        bad = f"regions.cuptie_region_write(None); region(2, lambda: {reset})"
        counted, notes = self.regions(bad, CUPTIE_CALLBACKS="off", CUPTIE_BACKEND="range")
        self.assertEqual(counted, {"r": (1, 1)})
        self.assertIn("calls left out of region r: 2 of 3", notes)

    @needs_simulator
    def test_the_sampler_loses_no_call_of_a_named_region_in_a_reset(self):
        reset = "ctypes.CDLL('libcuda.so.1').cuDevicePrimaryCtxReset_v2(0)"
        counted, notes = self.regions(f"region(2, lambda: {reset})", CUPTIE_CALLBACKS="off")
        self.assertEqual((counted, notes), ({"r": (3, 7)}, "[]"))


class Names(StatCase):
    # The simulator takes a millisecond for each name, and several on a busy machine.
    most_seconds = 900

    def test_numbered_ranges_leave_room_for_the_users_own(self):
        steps = "gpu:0 push:early fma32:3 pop numbered:4500 push:closing fma32:5 pop push:fp64 fma64:7 pop"
        counted = self.blocks("--regions", steps)
        own = [counted.pop(name) for name in ["early", "closing", "fp64", THE_REST]]
        self.assertEqual(own, [(1, 3), (1, 5), (1, 7), (4500 - OWN_ENTRIES,) * 2])
        self.assertEqual(list(counted.values()), [(1, 1)] * OWN_ENTRIES)
        self.assertIn("share an entry", self.notes)

    @needs_simulator
    def test_a_hundred_thousand_names_take_no_more_entries_or_memory(self):
        def peak_kib(names):
            script = f"{WORKLOAD} gpu:0 numbered:{names} peak"
            counted = self.blocks("--regions", ["sh", "-c", script])
            self.assertEqual(
                (len(counted), counted[THE_REST][1]), (OWN_ENTRIES + 1, names - OWN_ENTRIES)
            )
            return int(self.done.stdout)

        self.assertLess(peak_kib(100_000), 2 * peak_kib(5000))

    @needs_simulator
    def test_copies_take_no_memory_while_nothing_is_counted(self):
        def peak_kib(options, copies):
            script = f"{WORKLOAD} gpu:0 copies:{copies} peak start open:r fma32:1"
            self.stat(options, ["sh", "-c", script])
            return int(self.done.stdout)

        for options in ["--from-start off", "--regions"]:
            self.assertLess(peak_kib(options, 1_000_000), 2 * peak_kib(options, 1000))

    @needs_simulator
    def test_thousands_of_ranges_that_are_open_at_exit_are_all_kept(self):
        counted = self.blocks("--regions", "gpu:0 unended:2000")
        expected = {f"aten::neg_, seq = {index}": (1, 2000 - index) for index in range(2000)}
        self.assertEqual((counted, self.notes), (expected, ""))


class TracedNames(TraceCase):
    def test_a_trace_has_every_range(self):
        ranges = self.trace("", "gpu:0 numbered:5000 unended:2000")["nvtx"]
        self.assertEqual((len(ranges), self.notes), (7000, ""))
