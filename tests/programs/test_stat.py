"""`cuptie stat`"""

import os
import shutil
import signal
import subprocess
import time

from support import (
    CUPTIE,
    FMAS_PER_BLOCK,
    STAGE,
    WARPS,
    WORKLOAD,
    StatCase,
    needs_simulator,
    workload,
)

RATIO = "lts__t_sector_hit_rate.pct"


class Counting(StatCase):
    def test_the_default_is_a_table_of_the_summary(self):
        done = self.cuptie("stat", workload("gpu:0 fma32:100 fma64:25 say:mine"))
        self.assertEqual(done.stdout, "mine\n")
        self.assertRegex(done.stderr, r"blocks +125\n +warps +1,000\n")

    def test_a_bare_counter_shows_four_statistics_and_the_gpus_busy_time(self):
        total = self.stat("-e sm__warps_launched", "gpu:0 fma32:1 wait sleep:200 fma32:1")[""]
        values = {name.split(".")[1]: value for name, value in total["values"].items()}
        self.assertEqual(sorted(values), ["avg", "max", "min", "sum"])
        self.assertEqual((values["sum"], values["min"]), (16, 0))
        self.assertTrue(0 < total["seconds"] < 0.1 and self.notes == "", self.results)

    def test_totals_follow_graphs_resets_and_contexts(self):
        steps = "gpu:0 graph:1 fma32:2 reset gpu:0 fma32:4 context:0 fma32:8 gpu:0 fma32:16 reset"
        self.assertEqual(self.blocks("", steps), {"": (1, 31)})

    def test_kernels_by_name_with_a_filter_and_a_limit(self):
        steps = "gpu:0 fma32:1 fma64:2 memory fma32:4 graph:8 fma64:16 many:70"
        every = {"fma32": (72, 75), "fma64": (2, 18), "(CUDA graph)": (1, 8)}
        self.assertEqual(self.blocks("--per-kernel", steps), every)
        chosen = self.blocks("--per-kernel --kernel A32 --launch-limit 3", steps)
        self.assertEqual(chosen, {"fma32": (3, 6)})
        self.assertIn("past --launch-limit", self.notes)

    def test_launches_are_skipped_and_limited_by_name(self):
        steps = "gpu:0 graph:1 fma32:2 fma64:4 fma32:8 fma64:16 fma32:32 fma32:64"
        chosen = self.blocks("--per-kernel --launch-skip 2 --limit-per-kernel 2", steps)
        self.assertEqual(chosen, {"fma64": (2, 20), "fma32": (2, 40)})
        self.assertIn("the first launches: 2", self.notes)
        self.assertIn("past --limit-per-kernel", self.notes)
        chosen = self.blocks("--per-kernel --kernel 32 --launch-skip 2 --launch-limit 1", steps)
        self.assertEqual(chosen, {"fma32": (1, 32)})

    def test_launches_are_chosen_by_their_nvtx_range(self):
        steps = (
            "push:solve gpu:0 fma32:1 push:inner fma32:2 push:solve pop pop fma64:4 pop "
            "fma32:8 push:other fma32:16 pop open:presolve fma64:32 close fma64:64"
        )
        chosen = self.blocks("--per-kernel --nvtx-include solve", steps)
        self.assertEqual(chosen, {"fma32": (2, 3), "fma64": (2, 36)})
        self.assertEqual(self.blocks("--per-kernel --nvtx-include slove", steps), {})
        self.assertIn("no NVTX range matched", self.notes)

    def test_a_kernel_beside_a_capture_is_counted_or_reported(self):
        self.assertEqual(
            (self.blocks("", "gpu:0 fma32:2 beside:4"), self.notes), ({"": (1, 7)}, "")
        )
        self.assertEqual(self.blocks("", "gpu:0 beside:4"), {"": (1, 1)})
        self.assertIn("kernels are left out", self.notes)

    def test_nvtx_ranges_nest_overlap_and_may_begin_before_cuda(self):
        steps = (
            "push:all gpu:0 fma32:1 push:step fma32:2 open:=async pop fma32:4 close push:idle pop "
            "push:step pop push:step domain:solve pop pop fma32:100 pop push:last fma32:3"
        )
        expected = {
            "all": (1, 14),
            "step": (2, 9),
            "=async": (1, 4),
            "bibliothèque:solve": (1, 7),
            "last": (1, 3),
        }
        self.assertEqual(self.blocks("--regions", steps), expected)

    def test_overlapping_calls_of_a_range_each_count_and_their_work_counts_once(self):
        steps = "gpu:0 open:a " + "push:a fma32:2 pop " * 3 + "push:a pop close push:a fma32:1 pop"
        for options in ["--regions", "--regions --multiplex"]:
            self.assertEqual(self.blocks(options, steps), {"a": (5, 7)})

    def test_from_start_off_counts_between_the_programs_switches(self):
        steps = "gpu:0 fma32:1 start fma32:2 stop fma32:4 start start fma64:8 stop fma32:16"
        self.assertEqual(self.blocks("--from-start off", steps), {"": (1, 10)})
        by_kernel = self.blocks("--from-start off --per-kernel", steps)
        self.assertEqual(by_kernel, {"fma32": (1, 2), "fma64": (1, 8)})
        self.assertEqual(self.blocks("--from-start off", "gpu:0 fma32:1"), {})
        self.assertIn("after a cudaProfilerStart", self.notes)

    @needs_simulator
    def test_each_gpu_has_its_own_totals(self):
        totals = self.blocks(
            "", "gpu:1 fma32:1 gpu:0 fma32:2 gpu:1 fma32:4", SIM_GPUS="GH100,GA100"
        )
        self.assertEqual(totals, {"on GPU 0": (1, 2), "on GPU 1": (1, 5)})

    def test_bad_requests_run_nothing(self):
        for options, fault in [
            ("-e sm__warps_lunched", "did you mean sm__warps_launched"),
            (f"-e {WARPS}:device=0", "drop :device"),
            ("-g nothing", "nothing"),
            ("-o missing/out.json", "cannot write"),
            (f"-e {WARPS} --exclude nccl", "Add --multiplex"),
            ("-e launch__grid_size", "add --per-kernel"),
        ]:
            done = self.cuptie(f"stat {options}", workload("say:ran"), status=1)
            self.assertIn(fault, done.stderr)
            self.assertEqual(done.stdout, "")


class Reruns(StatCase):
    def test_each_pass_gets_a_run_with_the_same_input(self):
        (self.folder / "input").write_text("fma32:3 fma64:5")
        script = ["sh", "-c", f"{WORKLOAD} gpu:0 say:ran $(cat)"]
        with open(self.folder / "input") as stdin:
            options = f"--rerun -e flops_fp32,flops_fp64,{WARPS}"
            total = self.stat(options, script, stdin=stdin)[""]
        expected = {"flops_fp32": 6 * FMAS_PER_BLOCK, "flops_fp64": 10 * FMAS_PER_BLOCK, WARPS: 64}
        self.assertEqual(total["values"], expected)
        self.assertRegex(self.notes, r"^tensor operations.*\Z")
        self.assertEqual(self.done.stdout, "ran\nran\n")
        self.assertIn("[##########----------] run 2 of 2", self.done.stderr)
        self.assertGreater(total["seconds"], 0)

    def test_a_metric_of_several_passes_is_joined_from_its_runs(self):
        # A count over a time, of which each needs a pass of its own.
        rate = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum.per_second"
        options = f"--rerun --per-kernel -e {rate},{RATIO},gpu__time_duration.sum"
        values = self.stat(options, "gpu:0 many:130 fma64:1")["fma32"]["values"]
        seconds = values["gpu__time_duration.sum"] / 1e9
        self.assertTrue(1 / 3 < values[rate] * seconds / (130 * FMAS_PER_BLOCK) < 3, values)
        self.assertTrue(values[RATIO] > 0 and self.notes == "", self.results)

    def test_runs_that_differ_get_a_warning(self):
        for later, difference in [
            ("fma32:1 fma32:1", "2 launches, and the first 1"),
            ("fma32:2", "other kernels or launch sizes"),
        ]:
            script = (
                f"test -e ran && exec {WORKLOAD} gpu:0 {later}; touch ran; {WORKLOAD} gpu:0 fma32:1"
            )
            self.stat(f"--rerun -e flops_fp32,{WARPS}", ["sh", "-c", script])
            self.assertRegex(self.notes, f"did different work.*{difference}")
            (self.folder / "ran").unlink()

    def test_a_program_that_crashes_is_not_run_again(self):
        self.stat(f"--rerun -e flops_fp32,{WARPS}", "say:ran gpu:0 fma32:1 raise:9", status=-9)
        self.assertEqual(self.done.stdout, "ran\n")
        self.assertIn("only 1 of 2 runs", self.notes)


class Processes(StatCase):
    def test_the_program_keeps_its_status_and_gets_a_note_without_cuda(self):
        self.assertEqual(self.stat("", "exit:42", status=42), {})
        self.assertRegex(self.notes, "^no process was seen to use CUDA.*$")
        self.assertIn("cannot run", self.cuptie("stat", ["./absent"], status=127).stderr)

    def test_without_a_gpu_the_program_runs_uncounted(self):
        self.stat("", "say:ran", CUDA_VISIBLE_DEVICES="")
        self.assertEqual(self.done.stdout, "ran\n")
        self.assertIn("sees no GPU", self.notes)

    def test_the_program_inherits_no_blocked_or_ignored_signal(self):
        masks = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
        # Without the two that glibc keeps for its threads, which no program can use.
        usable = sum(1 << (number - 1) for number in signal.valid_signals())
        counted, alone = (
            [int(mask, 16) & usable for mask in done.stdout.split()[1::2]]
            for done in (self.cuptie("stat", masks), self.run_here(masks))
        )
        self.assertEqual(counted, alone)
        self.assertEqual(len(alone), 2)

    def test_a_crash_keeps_the_last_checkpoint(self):
        blocks = self.blocks("", "gpu:0 fma32:5 sleep:1500 raise:6", status=-signal.SIGABRT)
        self.assertEqual(blocks, {"": (1, 5)})
        self.assertRegex(self.notes, "SIGABRT.*\n.*checkpoint after 1 launch\\b")

    def test_a_signal_to_the_command_reaches_the_program(self):
        program = workload("gpu:0 fma32:5 sleep:1500 say:ready sleep:60000")
        command = [CUPTIE, "stat", "-e", WARPS, "--", *program]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as running:
            running.stdout.readline()
            running.terminate()
            self.assertRegex(running.stderr.read(), f"(?s){WARPS} +40\\b.*SIGTERM")
        self.assertEqual(running.returncode, -signal.SIGTERM)

    def test_the_program_gets_each_signal_once(self):
        program = workload(f"catch:{signal.SIGUSR1:d} say:ready read")
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [CUPTIE, "stat", "--", *program]
        with subprocess.Popen(command, **pipes, bufsize=0, start_new_session=True) as running:
            running.stdout.readline()
            for send in [os.killpg, os.kill, os.killpg]:
                # The command needs a moment to see where a signal went.
                time.sleep(0.5)
                send(running.pid, signal.SIGUSR1)
                self.assertEqual(running.stdout.readline(), b"caught\n")
            time.sleep(0.5)
            self.assertEqual(running.communicate()[0], b"")

    def test_children_add_up_as_far_as_their_values_do(self):
        script = [
            "sh",
            "-c",
            f"{WORKLOAD} gpu:0 fma32:1; {WORKLOAD} gpu:0; {WORKLOAD} gpu:0 fma32:2",
        ]
        total = self.stat(f"-e {WARPS},sm__warps_launched.max", script)[""]
        self.assertEqual((total["calls"], total["values"]), (2, {WARPS: 24}))
        self.assertIn("sm__warps_launched.max do not add up", self.notes)

    def test_the_library_is_found_beside_the_command_or_by_its_variable(self):
        (self.folder / "bin").mkdir()
        copy = shutil.copy(CUPTIE, self.folder / "bin")
        command = [copy, "stat", "-e", WARPS, "--", *workload("gpu:0 fma32:1")]
        self.assertIn("make install", self.run_here(command, status=1).stderr)
        library = str(STAGE / "lib/libcuptie.so")
        self.assertRegex(self.run_here(command, CUPTIE_LIBRARY=library).stderr, f"{WARPS} +8\\b")
