"""`cuptie stat` and `cuptie trace` leave a program unharmed, and say what they cannot see."""

import signal

from support import (
    FMAS_PER_BLOCK,
    IS_SIMULATED,
    WARPS,
    WORKLOAD,
    StatCase,
    TraceCase,
    needs_simulator,
)

TWO_GPUS = {"SIM_GPUS": "GH100,GH100"}
TRACED_STEPS = "gpu:0 fma32:1 {} fma32:2 fma32:4 wait tracer:report"
# The tracer's CUPTI calls are bound before libcuptie is loaded, or afterwards.
TRACER_LOADS = ["tracer:load ", ""]


class Waits(StatCase):
    def test_threads_that_capture_lose_no_capture_and_no_kernel(self):
        for _ in range(10 if IS_SIMULATED else 2):
            counted = self.blocks("--per-kernel", "gpu:0 captures:20")
            self.assertEqual((counted, self.notes), ({"fma32": (60, 60)}, ""))

    @needs_simulator
    def test_checkpoints_stall_no_program_that_is_never_idle(self):
        total = self.stat(f"-e {WARPS}", "gpu:0 ahead:2500")[""]
        self.assertEqual((total["values"][WARPS], self.notes), (5000, ""))

    @needs_simulator
    def test_a_checkpoint_on_one_gpu_holds_up_no_other(self):
        totals = self.stat(f"-e {WARPS}", "gpu:0 across:2500", **TWO_GPUS)
        self.assertEqual([total["values"][WARPS] for total in totals.values()], [2500, 2500])

    @needs_simulator
    def test_kernels_on_two_gpus_meet(self):
        for options in ["--regions", "--per-kernel"]:
            entries = self.stat(f"-e {WARPS} {options}", "gpu:0 meet", **TWO_GPUS)
            self.assertEqual([entry["values"][WARPS] for entry in entries.values()], [1, 1])

    @needs_simulator
    def test_a_counted_launch_returns_while_its_kernel_waits_for_the_host(self):
        for backend in ["auto", "range"]:
            steps = "gpu:0 polled fma32:2 polled"
            entries = self.stat(f"-e {WARPS} --per-kernel", steps, CUPTIE_BACKEND=backend)
            counted = {name: (it["calls"], it["values"][WARPS]) for name, it in entries.items()}
            self.assertEqual(counted, {"wait_for_flag": (2, 2), "fma32": (1, 16)})

    def test_a_counted_kernel_that_waits_for_a_later_one_costs_only_their_counts(self):
        entries = self.stat(f"-e {WARPS} --per-kernel", "gpu:0 paired fma32:2")
        counted = {name: (it["calls"], it["values"].get(WARPS)) for name, it in entries.items()}
        self.assertEqual(
            counted, {"set_flag": (1, 1), "wait_for_flag": (1, None), "fma32": (1, 16)}
        )
        self.assertIn("may have been waiting for them: 1 of 4 launches", self.notes)

    def test_a_range_may_end_in_a_host_function(self):
        counted = self.blocks("--regions", "gpu:0 open:r fma32:3 close-later wait fma32:8")
        self.assertEqual((counted, self.notes), ({"r": (1, 3)}, ""))

    def test_a_launch_that_fails_costs_no_other_its_counts(self):
        counted = self.blocks("--per-kernel", "gpu:0 refused fma64:2 refused fma32:4")
        self.assertEqual(counted, {"fma32": (1, 4), "fma64": (1, 2)})

    def test_a_launch_that_fails_is_not_among_the_launches(self):
        for options in [f"-e {WARPS}", f"-e {WARPS} --multiplex", "--no-counters"]:
            self.stat(options, "gpu:0 refused fma64:2 copy:100 refused fma32:4")
            activity = self.results["run"]["activity"]
            self.assertEqual((activity["launches"], activity["copies"]), (2, 1), options)

    def test_a_kernel_that_never_ran_has_no_entry(self):
        self.assertEqual(self.blocks("--per-kernel", "gpu:0 refused fma64:2"), {"fma64": (1, 2)})

    @needs_simulator
    def test_dropped_records_of_copies_get_a_note(self):
        self.stat(f"-e {WARPS}", "gpu:0 many:1 drop copy:100")
        self.assertIn("seconds may leave out copies: CUPTI dropped", self.notes)


class Sass(StatCase):
    def test_graphs_leave_no_value_but_a_note(self):
        self.assertEqual(self.stat("-e flops_fp32", "gpu:0 fma32:1 graph:2")[""]["values"], {})
        self.assertRegex(self.notes, "graph was launched.*Hardware counters")

    def test_graphs_cost_only_their_own_entries(self):
        steps = "gpu:0 push:a fma32:1 pop push:b graph:2 pop push:a fma32:4 pop"
        for options, plain, graph in [
            ("--regions", "a", "b"),
            ("--per-kernel", "fma32", "(CUDA graph)"),
        ]:
            entries = self.stat(f"-e flops_fp32 {options}", steps)
            values = [entries[name]["values"] for name in (plain, graph)]
            self.assertEqual(values, [{"flops_fp32": 2 * 5 * FMAS_PER_BLOCK}, {}])

    def test_only_a_crash_under_sass_counters_is_blamed_on_patching(self):
        for event, number, is_blamed in [
            ("flops_fp32", signal.SIGSEGV, True),
            ("flops_fp32", signal.SIGTERM, False),
            (WARPS, signal.SIGSEGV, False),
        ]:
            self.stat(f"-e {event}", f"gpu:0 fma32:1 raise:{number:d}", status=-number)
            self.assertEqual("patching is the likely cause" in self.notes, is_blamed)


@needs_simulator
class Times(StatCase):
    """A simulated kernel takes 1 us, and copies run at 25 GB/s.

    An auto range adds 1.25 us, or 2.4 us under serial tracing, and a user range 2 us.
    """

    def test_a_kernels_times_leave_the_measuring_out(self):
        steps = "gpu:0 many:100 graph:1 many:100"
        kernel = self.stat("--per-kernel -e gpu__time_duration.sum", steps)["fma32"]
        self.assertAlmostEqual(kernel["seconds"], 200e-6)
        # The event is CUPTI's own figure, as in Nsight Compute.
        self.assertEqual((kernel["values"]["gpu__time_duration.sum"], self.notes), (450e3, ""))
        for options in ["-g summary -e launch__grid_size", "--multiplex"]:
            kernel = self.stat(f"--per-kernel {options}", "gpu:0 many:3")["fma32"]
            self.assertAlmostEqual(1e6 * kernel["seconds"], 3)

    def test_kernels_between_many_graphs_are_exact_and_times_of_auto_ranges_get_a_note(self):
        for backend, more in [("auto", ""), ("range", ""), ("range", "-e launch__grid_size")]:
            steps = "gpu:0" + " fma32:1 graph:2" * 8
            counted = self.blocks(f"--per-kernel {more}", steps, CUPTIE_BACKEND=backend)
            self.assertEqual(counted, {"fma32": (8, 8), "(CUDA graph)": (8, 16)})
            self.assertEqual("include about 4 us of measuring" in self.notes, bool(more))

    def test_copies_bring_their_time_to_the_ranges_that_have_their_bytes(self):
        steps = "gpu:0 push:all push:in copy:250 pop copy:25 push:work fma32:1 pop pop copy:50"
        entries = self.stat("--regions -e dram__bytes_read.sum", steps)
        for name, seconds in [("in", 0.010), ("all", 0.011), ("work", 0)]:
            self.assertAlmostEqual(entries[name]["seconds"], seconds, delta=1e-4)
        self.assertEqual(entries["in"]["values"]["dram__bytes_read.sum"], 250e6)

    def test_passes_of_another_cupti_are_not_joined(self):
        script = ["sh", "-c", f"SIM_CUPTI=130002 {WORKLOAD} gpu:0 fma32:1"]
        self.assertEqual(
            self.stat("--rerun -e lts__t_sector_hit_rate.pct", script)[""]["values"], {}
        )
        self.assertIn("another CUPTI than the command", self.notes)


class StatBesideATracer(StatCase):
    def test_the_total_goes_on(self):
        for load in TRACER_LOADS:
            steps = load + TRACED_STEPS.format("tracer:subscribe tracer:record")
            self.assertEqual(self.blocks("", steps), {"": (1, 7)})
            self.assertEqual(self.done.stdout, "traced 2 kernels\n")
            self.assertIn("tracer of its own", self.notes)

    def test_kernels_end_where_it_takes_the_slot(self):
        steps = TRACED_STEPS.format("tracer:subscribe tracer:record")
        self.assertEqual(self.blocks("--per-kernel", steps), {"fma32": (1, 1)})
        self.assertEqual(self.done.stdout, "traced 2 kernels\n")
        self.assertIn("after 1 launch,", self.notes)

    def test_sass_counters_have_no_value(self):
        for steps in [TRACED_STEPS.format("tracer:record"), "tracer:record gpu:0 fma32:1"]:
            self.assertEqual(self.stat("-e flops_fp32", steps)[""]["values"], {})
            self.assertIn("traces concurrent kernels", self.notes)


class Trace(TraceCase):
    def test_the_programs_tracer_gets_every_record_and_no_buffer_of_ours(self):
        for load in TRACER_LOADS:
            for start in ["tracer:subscribe tracer:record", "tracer:record"]:
                kernels = self.trace("", load + TRACED_STEPS.format(start))["kernel"]
                self.assertEqual([kernel["args"]["grid"][0] for kernel in kernels], [1])
                self.assertEqual(self.done.stdout, "traced 2 kernels\n")
                self.assertRegex(self.notes, "^the program started a CUPTI tracer[^\n]*$")

    def test_a_tracer_that_came_first_is_left_alone(self):
        self.assertEqual(self.trace("", "tracer:record " + TRACED_STEPS.format("")), {})
        self.assertEqual(self.done.stdout, "traced 3 kernels\n")
        self.assertIn("tracer of its own", self.notes)

    def test_a_tool_that_only_subscribes_costs_the_trace_nothing(self):
        kernels = self.trace("", "gpu:0 fma32:1 tracer:subscribe fma32:2")["kernel"]
        self.assertEqual((len(kernels), self.notes), (2, ""))

    def test_kernels_keep_their_names_as_modules_come_and_go(self):
        kernels = self.trace("", "gpu:0 reload:12")["kernel"]
        named = [(kernel["name"], kernel["args"]["grid"][0]) for kernel in kernels]
        self.assertEqual(named, [("empty_0", 1), ("empty_1", 2)] * 6)

    @needs_simulator
    def test_the_exit_meets_no_librarys_destructor(self):
        kernels = self.trace("", "gpu:0 many:3", SIM_LARGE_LIBRARIES="1")["kernel"]
        self.assertEqual((len(kernels), self.notes), (3, ""))

    @needs_simulator
    def test_an_incomplete_record_costs_only_itself(self):
        self.assertEqual(len(self.trace("", "gpu:0 incomplete many:3")["kernel"]), 3)
        self.assertEqual(self.notes, "1 kernels or copies had not ended, and are left out")

    @needs_simulator
    def test_ranges_and_kernels_share_a_clock_when_cupti_has_another(self):
        events = self.trace("", "push:r gpu:0 fma32:1 sleep:10 pop", SIM_WSL="1")
        outer, kernel = events["nvtx"][0], events["kernel"][0]
        self.assertTrue(0 < outer["ts"] < kernel["ts"] < outer["ts"] + outer["dur"], events)


@needs_simulator
class WholeGpu(StatCase):
    def test_events_with_its_scope_keep_their_time(self):
        kernel = self.stat(f"--per-kernel -e {WARPS}:scope=gpu", "gpu:0 fma32:3")["fma32"]
        self.assertEqual((kernel["values"], self.notes), ({f"{WARPS}:scope=gpu": 24}, ""))
        self.assertGreater(kernel["seconds"], 0)

    def test_under_mps_a_total_is_its_and_says_so(self):
        self.assertEqual(self.blocks("", "gpu:0 fma32:3", SIM_MPS="1"), {"": (1, 3)})
        self.assertIn("through MPS, so these totals are the whole GPU's", self.notes)

    def test_under_mps_the_only_clients_kernels_are_its_own(self):
        counted = self.blocks("--per-kernel", "gpu:0 fma32:3", SIM_MPS="1")
        self.assertEqual((counted, self.notes), ({"fma32": (1, 3)}, ""))
