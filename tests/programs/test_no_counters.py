"""`cuptie stat` where it has no counters: without permission, beside their holder, or by choice."""

import fcntl
import os

from support import (
    CUPTIE,
    FMAS_PER_BLOCK,
    IS_SIMULATED,
    WARPS,
    WORKLOAD,
    StatCase,
    needs_simulator,
    python,
    workload,
)

GRID = "launch__grid_size"
DENIED = {"SIM_NO_PERMISSION": "1"}
# Each spin has a memset too.
STEPS = "gpu:0 push:a spin:20 push:b spin:20 fma32:2 pop pop fma32:6 copy:1 graphs:3 wait"
# The simulator's kernels and memsets take 1 us, and it copies at 25 GB/s.
SPIN, SLACK = (1e-6, 50e-6) if IS_SIMULATED else (0.02, 0.002)
EVENTS = [
    "",
    f"-e {WARPS},flops_fp32 --rerun",
    "-e flops_fp32",
    "-g limits",
    "-g roofline",
]


class NoCounters(StatCase):
    def hold_the_counters(self):
        holder = [CUPTIE, "stat", "-e", WARPS, "--", *workload("gpu:0 fma32:1 wait say:ready read")]
        self.assertEqual(self.start_job(holder).stdout.readline(), "ready\n")

    def check_every_mode(self, choices, cause, **variables):
        for choice in choices:
            for mode, expected in [
                ("", {"": (1, 2)}),
                ("--regions", {"a": (1, 2), "b": (1, 1)}),
                (
                    "--per-kernel",
                    {"wait_for_flag": (2, 2), "fma32": (2, 0), "(CUDA graph)": (3, 0)},
                ),
            ]:
                with self.subTest(f"{choice} {mode}"):
                    entries = self.stat(f"{choice} {mode}", STEPS, **variables)
                    for name, (calls, spins) in expected.items():
                        self.assertEqual(entries[name]["calls"], calls)
                        self.check_seconds(entries[name]["seconds"], spins)
                    self.check_the_rest(entries, cause)
                    if mode == "--per-kernel":
                        self.assertEqual(entries["fma32"]["values"][GRID], (2 + 6) / 2)
                        self.assertEqual([it["calls"] for it in self.results["copies"]], [1])

    def check_seconds(self, seconds, spins):
        self.assertGreater(seconds, 0.99 * spins * SPIN)
        self.assertLess(seconds, spins * SPIN + SLACK)

    def check_the_rest(self, entries, cause):
        for entry in entries.values():
            self.assertEqual([name for name in entry["values"] if "launch__" not in name], [])
            self.assertEqual({"estimates", "limit"} & set(entry), set())
        activity = self.results["run"]["activity"]
        self.assertEqual((activity["launches"], activity["copies"]), (7, 1))
        self.check_seconds(activity["busy_seconds"], 2)
        self.assertEqual([cause in note for note in self.results["notes"]], [True] if cause else [])
        report = self.run_here([CUPTIE, "report", "out.json"]).stdout
        self.assertIn("The GPU was busy for", report)
        self.assertEqual(report.count("Note:"), bool(cause))

    @needs_simulator
    def test_without_permission(self):
        self.check_every_mode(EVENTS, "only administrators", **DENIED)

    def test_beside_another_process(self):
        self.hold_the_counters()
        self.check_every_mode(["", "-g limits"], "counters are in use")

    def test_by_choice_and_then_they_are_left_to_others(self):
        self.check_every_mode(["--no-counters"], None)
        rival = f"{CUPTIE} stat -e {WARPS} -o rival.json -- {WORKLOAD} gpu:0 fma32:1"
        script = f"""
gpu.gpu_select(0)
gpu.gpu_fma32(1, 256, 100)
sys.exit(os.system("env -u CUDA_INJECTION64_PATH {rival}"))
"""
        self.stat("--no-counters", python(script))
        self.assertEqual(self.load("rival.json")["entries"][0]["values"], {WARPS: 8})

    def test_kernels_that_wait_for_later_ones_are_not_held_up(self):
        self.hold_the_counters()
        entries = self.stat("--per-kernel", "gpu:0 paired polled")
        self.assertEqual((entries["wait_for_flag"]["calls"], entries["set_flag"]["calls"]), (2, 2))
        self.assertEqual(len(self.results["notes"]), 1)

    def test_a_graph_that_was_made_before_the_refusal_is_timed(self):
        self.hold_the_counters()
        entries = self.stat("--per-kernel", "gpu:0 graphs:3 wait")
        self.assertGreaterEqual(entries["(CUDA graph)"]["seconds"], 3e-6)


@needs_simulator
class Simulated(StatCase):
    def monitor(self, device):
        """Holds a GPU's counters with no context, as DCGM does."""
        lock = os.open(f"{os.environ['SIM_LOCKS']}/gpu{device}", os.O_CREAT | os.O_RDWR)
        self.addCleanup(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX)

    def microseconds(self, options, steps, **variables):
        entries = self.stat(options, steps, **variables)
        return {name: it["seconds"] and round(1e6 * it["seconds"]) for name, it in entries.items()}

    def busy_microseconds(self):
        return round(1e6 * self.results["run"]["activity"]["busy_seconds"])

    def test_overlapping_kernels_add_up_but_keep_the_gpu_busy_once(self):
        # Three kernels of 2 s, in streams of their own.
        steps, long = "gpu:0 graph:1 graph:1 graph:1", {"SIM_FMA_NANOSECONDS": "20000000"}
        for options in ["", "--multiplex"]:
            entries = self.stat(f"--per-kernel {options}", steps, **long, **DENIED)
            self.assertAlmostEqual(entries["(CUDA graph)"]["seconds"], 6, places=3)
            self.assertTrue(2 <= self.results["run"]["activity"]["busy_seconds"] < 5)

    def test_only_the_chosen_launches_are_timed(self):
        steps = "gpu:0 many:9 start many:3 stop many:9 start fma64:1"
        for options in ["", "--multiplex"]:
            options += " --from-start off"
            self.assertEqual(self.microseconds(options, steps, **DENIED), {"": 4})
            times = self.microseconds(f"{options} --per-kernel", steps, **DENIED)
            self.assertEqual((times, self.busy_microseconds()), ({"fma32": 3, "fma64": 1}, 4))
            times = self.microseconds(f"{options} --per-kernel --kernel 64", steps, **DENIED)
            self.assertEqual(times, {"fma64": 1})
            self.assertIsNone(self.results["run"]["activity"]["busy_seconds"])

    def test_every_launch_of_many_and_of_several_threads_is_timed(self):
        self.monitor(0)
        entries = self.stat("--per-kernel", "gpu:0 many:100000 refused")
        self.assertEqual(entries["fma32"]["calls"], 100_000)
        self.assertAlmostEqual(entries["fma32"]["seconds"], 0.1)
        threads = """
import threading
def launch(kernel):
    gpu.gpu_select(0)
    for _ in range(2000):
        kernel(1, 256, 100)
gpu.gpu_select(0), gpu.gpu_kernel(b"fma32"), gpu.gpu_kernel(b"fma64")
for kernel in 2 * [gpu.gpu_fma32, gpu.gpu_fma64]:
    threading.Thread(target=launch, args=[kernel]).start()
"""
        times = self.microseconds("--per-kernel", python(threads))
        self.assertEqual(times, {"fma32": 4000, "fma64": 4000})
        self.assertEqual(self.microseconds("", python(threads)), {"": 8000})

    def test_kernels_before_the_first_range_are_in_the_busy_time_or_in_a_note(self):
        steps = "gpu:0 many:5 push:a many:2 pop"
        self.assertEqual(self.microseconds("--regions", steps, **DENIED), {"a": 2})
        self.assertEqual((self.busy_microseconds(), len(self.results["notes"])), (7, 1))
        self.monitor(0)
        self.assertEqual(self.microseconds("--regions", steps), {"a": 2})
        self.assertIn("before the first range", self.notes)

    def test_lost_records_leave_no_time_and_a_tracer_ends_the_timing(self):
        self.assertEqual(self.microseconds("", "gpu:0 many:1 drop many:5", **DENIED), {"": None})
        self.assertIn("dropped", self.notes)
        steps = "gpu:0 many:2 tracer:record many:5"
        self.assertEqual(self.microseconds("", steps, **DENIED), {"": 2})
        self.assertIn("all later work is left out", self.notes)

    def test_each_gpu_is_timed_unless_another_counts_and_that_one_stays_exact(self):
        two, instructions = {"SIM_GPUS": "GH100,GH100"}, "smsp__inst_executed.sum"
        steps = "gpu:0 many:2 gpu:1 many:3 gpu:0 many:2"
        for events in [instructions, "flops_fp32"]:
            times = self.microseconds(f"-e {events}", steps, **two, **DENIED)
            self.assertEqual((list(times.values()), len(self.results["notes"])), ([4, 3], 1))
        self.monitor(0)
        for event, count in [(instructions, 3 * 8 * 408), ("flops_fp32", 6 * FMAS_PER_BLOCK)]:
            refused, counted = self.stat(f"-e {event}", steps, **two).values()
            self.assertEqual((refused["seconds"], refused["values"]), (None, {}))
            self.assertEqual(counted["values"], {event: count})
            self.assertIn("GPU 0 was not counted", self.notes)
        self.monitor(1)
        self.assertEqual(list(self.microseconds("", steps, **two).values()), [4, 3])

    def test_a_program_may_have_the_permission_that_the_command_lacks(self):
        program = ["env", "-u", "SIM_NO_PERMISSION", *workload("gpu:0 many:3")]
        for event, count in [
            ("smsp__inst_executed.sum", 3 * 8 * 408),
            ("flops_fp32", 6 * FMAS_PER_BLOCK),
        ]:
            self.assertEqual(
                self.stat(f"-e {event}", program, **DENIED)[""]["values"], {event: count}
            )

    def test_processes_share_one_note_and_the_program_runs_once(self):
        script = ["sh", "-c", f"echo ran; {WORKLOAD} gpu:0 many:2; {WORKLOAD} gpu:0 many:3"]
        self.assertEqual(self.microseconds("-g roofline --rerun", script, **DENIED), {"": 5})
        self.assertEqual((self.done.stdout, len(self.results["notes"])), ("ran\n", 1))

    def test_a_process_that_another_kept_from_the_counters_has_its_own_entries(self):
        first = f"{WORKLOAD} gpu:0 push:a fma32:10 pop"
        other = f"{WORKLOAD} gpu:0 push:a many:1000 fma64:1 pop"
        script = ["sh", "-c", f"{first}; flock $SIM_LOCKS/gpu0 {other}"]
        for method in ["", "--multiplex"]:
            for mode, name, expected in [
                ("", "", {"(not counted)": 1001}),
                ("--regions", "a", {"a (not counted)": 1001}),
                ("--per-kernel", "fma32", {"fma32 (not counted)": 1000, "fma64 (not counted)": 1}),
            ]:
                with self.subTest(f"{method} {mode}"):
                    times = self.microseconds(f"-e {WARPS} {method} {mode}", script)
                    del times[name]
                    self.assertEqual(times, expected)
                    [counted] = [it for it in self.results["entries"] if it["values"]]
                    self.assertEqual(
                        (counted["name"], counted["calls"], counted["values"]),
                        (name, 1, {WARPS: 80}),
                    )

    def test_kernels_beside_a_capture_are_timed(self):
        steps = "gpu:0 capture push:a many:5 pop captured push:b many:2 pop"
        for mode, expected in [
            ("", {"": 7}),
            ("--regions", {"a": 5, "b": 2}),
            ("--per-kernel", {"fma32": 7}),
        ]:
            self.assertEqual(self.microseconds(f"--no-counters {mode}", steps), expected)
            self.assertEqual(self.notes, "")
        self.assertEqual(
            self.microseconds("--per-kernel", f"gpu:0 many:1 {steps}", **DENIED), {"fma32": 8}
        )

    def test_energy_needs_no_permission(self):
        self.stat("-e flops_fp32", "gpu:0 fma32:1 sleep:2100", **DENIED)
        self.assertAlmostEqual(self.results["run"]["energy"]["watts"], 100, delta=5)

    def test_doctor_prints_the_request_that_fits(self):
        def request(status, **variables):
            report = self.run_here([CUPTIE, "doctor"], status=status, **variables).stdout
            has_times = status == 1 and "SIM_OBSTACLE" not in variables
            self.assertEqual("need no counters" in report, has_times)
            return report.partition("to send to your administrator")[2]

        self.assertEqual(request(0), "")
        self.assertIn("options nvidia NVreg_RestrictProfilingToAdminUsers=0", request(1, **DENIED))
        self.assertIn("virtual GPU", request(1, SIM_OBSTACLE="vgpu-off"))
        self.monitor(0)
        self.assertIn("dcgmi profile --pause", request(1))
