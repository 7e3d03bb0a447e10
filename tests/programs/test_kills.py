"""What is left when a whole job is killed, as at its time limit."""

import os
import shutil
import signal
from pathlib import Path

from support import (
    CUPTIE,
    FMAS_PER_BLOCK,
    IS_SIMULATED,
    WARPS,
    WORKLOAD,
    Case,
    blocks_in,
    kernels_in,
    kill,
    needs_simulator,
    python,
    workload,
)

STAT = [CUPTIE, "stat", "-e", WARPS, "-o", "out.json"]
NOT_ENDED = "the run had not ended"
ROUNDS = "gpu:0 rounds:2500"


class Killed(Case):
    def check_each_round(self, job, saved):
        """Each takes 2.5 s or more, so all but the last must be saved."""
        for ended in range(1, 5):
            job.stdout.readline()
            self.assertIn(saved(), range(ended - 1, ended + 1))
        kill(job)

    def saved_warps(self):
        entries = self.load()["entries"] if "out.json" in self.files() else []
        return max((entry["values"][WARPS] for entry in entries), default=0)


class Stat(Killed):
    def test_the_file_is_valid_from_the_first_checkpoint_and_report_reads_it(self):
        for options, expected in [
            ("", {"": (1, 7)}),
            ("--regions", {"a": (1, 3), "b": (1, 4)}),
            ("--per-kernel", {"fma32": (1, 3), "fma64": (1, 4)}),
        ]:
            program = workload("gpu:0 push:a fma32:3 pop push:b fma64:4 read")
            job = self.start_job([*STAT, *options.split(), "--", *program])
            self.wait_for_file(lambda results, expected=expected: blocks_in(results) == expected)
            kill(job)
            self.assertFalse(self.load()["run"]["has_ended"])
            report = self.report("out.json")
            totals = [entry["metrics"][0]["total"] for entry in report["entries"]]
            self.assertEqual(sum(totals), 56)
            self.assertIn(NOT_ENDED, str(report["notes"]))
        left = next(self.folder.glob(".cuptie-stat-*"))
        self.assertIn("It can go", self.run_here([CUPTIE, "report", left], status=1).stderr)

    def test_a_program_that_ignores_sigterm_keeps_its_counts_at_the_sigkill(self):
        steps = f"catch:{signal.SIGTERM:d} gpu:0 fma32:1 say:ready read fma32:2 read"
        job = self.start_job([*STAT, "--", *workload(steps)])
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGTERM)
        print(file=job.stdin, flush=True)
        self.wait_for_file(lambda results: blocks_in(results) == {"": (1, 3)})
        kill(job)
        self.assertIn(NOT_ENDED, self.load()["notes"][0])

    def test_a_signal_that_ends_the_job_leaves_a_last_file_and_no_folder(self):
        for number in [signal.SIGTERM, signal.SIGXCPU]:
            job = self.start_job([*STAT, "--", *workload("gpu:0 fma32:5 read")])
            self.wait_for_file(
                lambda results: blocks_in(results) and not results["run"]["has_ended"]
            )
            os.killpg(job.pid, number)
            self.assertEqual(job.wait(), -number)
            job.communicate()
            results = self.load()
            self.assertEqual((blocks_in(results), self.files()), ({"": (1, 5)}, ["out.json"]))
            self.assertTrue(results["run"]["has_ended"] and number.name in results["notes"][0])

    def test_an_earlier_runs_file_does_not_pass_for_this_ones(self):
        self.run_here([*STAT, "--", *workload("gpu:0 fma32:5")])
        job = self.start_job([*STAT, "--", *workload("gpu:0 read")])
        self.wait_for_file(lambda results: not results["entries"])
        kill(job)
        self.assertIn("no checkpoint had come", str(self.load()["notes"]))

    def test_what_ran_before_a_profiler_stop_is_saved_when_that_returns(self):
        for options, expected in [
            ("", {"": (1, 7)}),
            ("--from-start off", {"": (1, 6)}),
            ("--from-start off --per-kernel", {"fma32": (2, 6)}),
        ]:
            steps = "gpu:0 fma32:1 start fma32:2 stop start fma32:4 stop kill-job"
            self.start_job([*STAT, *options.split(), "--", *workload(steps)]).communicate()
            self.assertEqual(blocks_in(self.load()), expected)
            self.assertFalse(self.load()["run"]["has_ended"])

    def test_a_busy_program_loses_at_most_five_seconds(self):
        for options in [[], ["--regions"], ["--per-kernel"]]:
            job = self.start_job([*STAT, *options, "--", *workload(ROUNDS)])
            self.check_each_round(job, self.saved_warps)
            (self.folder / "out.json").unlink()

    def test_a_busy_program_keeps_the_times_that_come_from_records(self):
        # The simulator's records give each kernel 1 us.
        rounds, seconds = workload("gpu:0 rounds:3000"), 1e-6 if IS_SIMULATED else 3

        def saved_rounds():
            entries = self.load()["entries"] if "out.json" in self.files() else []
            return round((entries and entries[0]["seconds"] or 0) / seconds)

        for options in [
            "--no-counters --regions",
            "--no-counters --per-kernel",
            f"-e {WARPS} --multiplex --per-kernel",
        ]:
            with self.subTest(options):
                stat = [CUPTIE, "stat", "-o", "out.json", *options.split()]
                self.check_each_round(self.start_job([*stat, *rounds]), saved_rounds)
                (self.folder / "out.json").unlink()

    @needs_simulator
    def test_a_program_that_is_never_idle_keeps_the_records_of_full_buffers(self):
        stat = [CUPTIE, "stat", "--no-counters", "--per-kernel", "-o", "out.json"]
        self.start_job([*stat, *workload("gpu:0 spin:600000 many:100000 read")])
        self.wait_for_file(lambda results: results["entries"])
        longest = self.load()["entries"][0]
        self.assertIn(longest["calls"], range(2, 100_000))
        self.assertAlmostEqual(longest["seconds"], longest["calls"] * 1e-6)

    @needs_simulator
    def test_a_checkpoint_that_meets_a_launch_does_not_skip_the_next(self):
        """On one core, the next launch begins while the checkpoint's thread wakes up."""
        one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        program = [*one_core, *workload(f"gpu:0 slow-stops:13 {ROUNDS}")]
        job = self.start_job([*STAT, "--per-kernel", "--", *program])
        self.check_each_round(job, self.saved_warps)

    def test_a_kill_in_a_later_pass_keeps_the_earlier_ones(self):
        script = f"test -e ran && kill -9 0; touch ran; {WORKLOAD} gpu:0 fma32:3"
        self.start_job([*STAT, "--rerun", "-e", "flops_fp32", "sh", "-c", script]).communicate()
        results = self.load()
        first_passes = [{WARPS: 24}, {"flops_fp32": 6 * FMAS_PER_BLOCK}]
        self.assertIn(results["entries"][0]["values"], first_passes)
        self.assertIn("only 1 of 2 runs were made", results["notes"])

    def test_the_next_command_clears_away_what_a_killed_one_left_in_memory(self):
        job = self.start_job([*STAT, "sh", "-c", "echo $CUPTIE_JOB_LOCAL; read _"])
        local = Path(job.stdout.readline().strip())
        if local.parent != Path("/dev/shm"):
            self.skipTest("/dev/shm cannot be written to")
        self.run_here([*STAT, "true"])
        self.assertTrue(local.exists())
        kill(job)
        self.run_here([*STAT, "true"])
        self.assertFalse(local.exists())


class Trace(Killed):
    def start_trace(self, program, options="-o out.json"):
        return self.start_job([CUPTIE, "trace", *options.split(), "--", *program], TMPDIR=".")

    def recover(self, *options, status=0):
        folders = sorted(self.folder.glob(".cuptie-trace-*"))
        return self.run_here([CUPTIE, "recover", *options, *folders], status=status).stderr

    def test_the_pieces_are_put_together_afterwards(self):
        script = f"{WORKLOAD} gpu:0 fma32:1; {WORKLOAD} gpu:0 fma32:2 fma32:4 stop say:ready read"
        job = self.start_trace(["sh", "-c", script])
        job.stdout.readline()
        self.wait_for_file(lambda trace: "cuptie recover" in trace["otherData"]["notes"][0])
        self.assertIn("still running", self.recover(status=1))
        kill(job)
        self.recover()
        self.assertEqual((kernels_in(self.load()), self.files()), ([1, 2, 4], ["out.json"]))
        self.assertFalse(self.load()["otherData"]["run"]["has_ended"])
        self.assertIn("last records are missing", str(self.load()["otherData"]["notes"]))

    def test_what_ran_before_a_profiler_stop_is_saved_when_that_returns(self):
        steps = "gpu:0 fma32:1 start fma32:2 stop start fma32:4 stop kill-job"
        self.start_trace(workload(steps), "--from-start off -o out.json").communicate()
        self.recover()
        self.assertEqual(kernels_in(self.load()), [2, 4])

    def test_a_report_tells_unrecovered_ranks_apart(self):
        for rank in "01":
            command = [CUPTIE, "trace", "-o", "out.%r.json", "--"]
            command += workload("gpu:0 fma32:1 stop read")
            slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
            job = self.start_job(command, TMPDIR=".", SLURM_PROCID=rank, **slurm)
            self.wait_for_file(bool, f"out.{rank}.json")
            kill(job)
        report = self.run_here([CUPTIE, "report", "out.0.json", "out.1.json"]).stdout
        self.assertRegex(report, "^2 processes: workload\n.*, 2 ranks\n")
        self.assertRegex(report, "rank 0: .*cuptie recover.*\n.*rank 1: .*cuptie recover")
        self.assertNotRegex(report, "no kernel|twice")

    def test_a_folder_without_pieces_leaves_the_trace_as_it_is(self):
        self.start_trace(workload("kill-job")).communicate()
        self.start_trace(workload("gpu:0 fma32:2")).communicate()
        self.assertIn("has no pieces", self.recover())
        self.assertEqual((kernels_in(self.load()), self.files()), ([2], ["out.json"]))

    def test_a_later_trace_is_not_replaced(self):
        self.start_trace(workload("gpu:0 fma32:1 stop kill-job")).communicate()
        self.start_trace(workload("gpu:0 fma32:2")).communicate()
        self.assertIn("exists. Name another file", self.recover(status=1))
        self.assertIn("cannot write", self.recover("-o", "missing/old.json", status=1))
        self.recover("-o", "old.json")
        # The kill may have left the temporary file of a write that was under way.
        traces = [kernels_in(self.load(name)) for name in ["old.json", "out.json"]]
        self.assertEqual((traces, list(self.folder.glob(".cuptie-trace-*"))), ([[1], [2]], []))

    def test_other_folders_are_left_alone(self):
        (self.folder / "mine").mkdir()
        shutil.copy(__file__, self.folder / "mine/job")
        refusal = self.run_here([CUPTIE, "recover", "mine"], status=1).stderr
        self.assertTrue("is not a folder of" in refusal and self.files() == ["mine"], refusal)

    def test_a_busy_program_loses_at_most_five_seconds(self):
        def saved_kernels():
            pieces = self.folder.glob(".cuptie-trace-*/*.trace")
            return max(piece.read_text().count('"cat":"kernel"') for piece in pieces)

        self.check_each_round(self.start_trace(workload(ROUNDS)), saved_kernels)
        self.recover()
        self.assertIn(len(kernels_in(self.load())), [3, 4])


class NamedRegions(Killed):
    def start_regions(self, code, **variables):
        opening = "regions = cuptie()\ngpu.gpu_select(0)\nregions.cuptie_region_begin(b'all')\n"
        variables |= {"CUPTIE_EVENTS": WARPS, "CUPTIE_OUTPUT": "out.json"}
        return self.start_job(python(opening + code), **variables)

    def test_an_early_kill_leaves_no_older_run_in_the_file(self):
        self.start_regions("gpu.gpu_fma32(3, 256, 100)").wait()
        self.assertTrue(self.load()["run"]["has_ended"])
        self.start_regions("os.kill(os.getpid(), 9)").wait()
        self.assertEqual((self.load()["run"]["has_ended"], self.load()["entries"]), (False, []))

    def test_a_long_run_keeps_its_file_up_to_date(self):
        steps = """
while True:
    regions.cuptie_region_begin(b"step")
    gpu.gpu_fma32(3, 256, 100)
    regions.cuptie_region_end(b"step")
    time.sleep(0.01)
"""
        for callbacks in ["auto", "off"]:
            job = self.start_regions(steps, CUPTIE_CALLBACKS=callbacks)
            self.wait_for_file(blocks_in)
            first = blocks_in(self.load())
            self.wait_for_file(lambda results, first=first: blocks_in(results) != first)
            kill(job)
            counted = blocks_in(self.load())
            calls, blocks = counted["step"]
            # The checkpoint may have come inside a call, before its launch.
            self.assertIn(blocks, [3 * calls, 3 * (calls - 1)])
            self.assertEqual(counted["all"], (1, blocks))
            self.assertIn(NOT_ENDED, str(self.report("out.json")["notes"]))
            (self.folder / "out.json").unlink()

    def test_a_busy_program_loses_at_most_five_seconds(self):
        rounds = """
driver, flag, nanoseconds = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64(), ctypes.c_uint64(2500 * 10**6)
driver.cuMemAlloc_v2(ctypes.byref(flag), ctypes.c_size_t(4))
driver.cuMemsetD32_v2(flag, 0, ctypes.c_size_t(1))
arguments = (ctypes.c_void_p * 2)(ctypes.addressof(flag), ctypes.addressof(nanoseconds))
while True:
    regions.cuptie_region_begin(b"round")
    gpu.gpu_launch(b"wait_for_flag", 1, 1, None, arguments)
    regions.cuptie_region_end(b"round")
    print("round")
"""
        for callbacks in ["auto", "off"]:
            job = self.start_regions(rounds, CUPTIE_CALLBACKS=callbacks)
            self.check_each_round(job, self.saved_warps)
            (self.folder / "out.json").unlink()

    def test_a_region_that_stays_open_has_its_counts_so_far(self):
        job = self.start_regions("gpu.gpu_fma32(5, 256, 100)\ninput()")
        self.wait_for_file(lambda results: blocks_in(results) == {"all": (1, 5)})
        job.communicate("\n")
        self.assertTrue(self.load()["run"]["has_ended"])
        self.assertEqual((blocks_in(self.load()), self.files()), ({"all": (1, 5)}, ["out.json"]))
