"""Ranks, launchers and the runs that they belong to."""

import shutil

from support import (
    CUPTIE,
    FMAS_PER_BLOCK,
    OPEN_MPI,
    WARPS,
    WORKLOAD,
    StatCase,
    blocks_in,
    needs_simulator,
    python,
    workload,
)

RANK_FILES = [f"out.{rank}.json" for rank in range(4)]
RANK_WARPS = f"{WARPS}:device=rank"
STAT = [CUPTIE, "stat", "-e", WARPS, "-o", "out.%r.json", "--"]
# One rank at a time, so that all have the counters.
IN_TURN = ["flock", "turn", *workload("gpu:0 fma32:10")]


class SharedGpu(StatCase):
    def check_that_one_rank_has_counted(self):
        self.assertEqual([name for name in self.files() if "json" in name], RANK_FILES)
        ranks = [self.load(name) for name in RANK_FILES]
        self.assertEqual([rank["process"]["rank"] for rank in ranks], [0, 1, 2, 3])
        values = [rank["entries"][0]["values"] for rank in ranks]
        self.assertEqual(sorted(values, key=len), [{}, {}, {}, {WARPS: 80}])
        for rank, counted in zip(ranks, values, strict=True):
            self.assertEqual("counters are in use" in " ".join(rank["notes"]), not counted)
        report = self.run_here([CUPTIE, "report", "--format", "csv", *RANK_FILES]).stdout
        self.assertRegex(report, f"{WARPS},[^\n]*,80,")

    def ranks(self):
        """Each holds on to the GPU until all four have launched."""
        wait = "until [ $(ls ready.* | wc -l) = 4 ]; do sleep 0.1; done"
        steps = "gpu:0 fma32:10 say:launched read"
        return ["sh", "-c", f"({wait}) 2>&- | {WORKLOAD} {steps} | (read _; touch ready.$$)"]

    def test_four_ranks_each_under_the_command(self):
        self.run_here(["mpirun", "-n", "4", *STAT, *self.ranks()], **OPEN_MPI)
        self.check_that_one_rank_has_counted()

    def test_multiplexed_ranks_say_that_the_counters_were_in_use(self):
        stat = [*STAT[:2], "--multiplex", "-e", "dram__bytes_read.sum", *STAT[2:]]
        self.run_here(["mpirun", "-n", "4", *stat, *self.ranks()], **OPEN_MPI)
        ranks = [self.load(name) for name in RANK_FILES]
        values = sorted((rank["entries"][0]["values"] for rank in ranks), key=len)
        self.assertEqual(values[:3], [{}] * 3)
        self.assertEqual(sorted(values[3]), ["dram__bytes_read.sum", WARPS])
        self.assertEqual(sum("counters are in use" in " ".join(it["notes"]) for it in ranks), 3)

    @needs_simulator
    def test_four_ranks_under_one_command(self):
        self.run_here([*STAT, "mpirun", "-n", "4", *self.ranks()], **OPEN_MPI)
        self.check_that_one_rank_has_counted()

    @needs_simulator
    def test_the_same_rank_has_the_counters_in_every_run(self):
        # Rank 0 comes first in the first run, and rank 1 in the second.
        rank = """
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
run = int(os.path.exists(f"launched.0.{rank}"))
def wait_for(rank):
    while not os.path.exists(f"launched.{run}.{rank}"):
        time.sleep(0.01)
if rank != run:
    wait_for(run)
gpu.gpu_select(0)
gpu.gpu_fma32(1 + rank, 256, 100)
open(f"launched.{run}.{rank}", "w").close()
wait_for(1 - rank)
"""
        stat = [CUPTIE, "stat", "--rerun", "-e", f"{WARPS},flops_fp32", "-o", "out.%r.json", "--"]
        launch = ["mpirun", "-n", "2"]
        for command in [stat + launch, launch + stat]:
            self.run_here(command + python(rank), **OPEN_MPI)
            first, second = (self.load(name) for name in RANK_FILES[:2])
            self.assertEqual(
                first["entries"][0]["values"], {WARPS: 8, "flops_fp32": 2 * FMAS_PER_BLOCK}
            )
            self.assertEqual(second["entries"][0]["values"], {})
            self.assertIn("counters are in use", str(second["notes"]))
            self.assertNotIn("different work", str(first["notes"]))
            for name in self.files():
                (self.folder / name).unlink()


@needs_simulator
class Runs(StatCase):
    def totals(self, *files):
        """Each run's ranks, missing ranks and warps, the latest first."""
        report = self.report(*files)
        return [
            (run["run"]["ranks"], run["missing_ranks"], run["entries"][0]["metrics"][0]["total"])
            for run in [report, *report.get("other_runs", [])]
        ]

    def check_runs_of(self, launcher):
        for place in ["after", "before"]:

            def run(ranks, place=place):
                launch = [launcher, "-n", str(ranks)]
                command = launch + STAT if place == "after" else STAT + launch
                self.run_here(command + IN_TURN, **OPEN_MPI)

            run(4)
            self.assertEqual(self.totals(*RANK_FILES), [(4, [], 320)])
            self.assertEqual(self.totals(*RANK_FILES[:2]), [(4, [[2, 3]], 160)])
            self.assertIn("2 of 4", self.run_here([CUPTIE, "report", *RANK_FILES[:2]]).stdout)
            (self.folder / RANK_FILES[3]).rename(self.folder / "old.json")
            run(4)
            self.assertEqual(
                self.totals("old.json", RANK_FILES[0]), [(4, [[1, 3]], 80), (4, [[0, 2]], 80)]
            )
            run(2)
            self.assertEqual(self.totals(*RANK_FILES), [(2, [], 160), (4, [[0, 1]], 160)])

    def test_open_mpis_runs_are_told_apart(self):
        self.check_runs_of("mpirun")

    def test_mpichs_runs_are_told_apart(self):
        if not shutil.which("mpiexec.hydra"):
            self.skipTest("needs MPICH's mpiexec.hydra")
        self.check_runs_of("mpiexec.hydra")

    def count_region(self, device, **variables):
        """Launches 24 warps on one of two GPUs, and counts on the rank's."""
        region = f"""
gpu.gpu_select({device})
cuptie().cuptie_region_begin(b"work")
gpu.gpu_fma32(3, 256, 100)
cuptie().cuptie_region_end(b"work")
"""
        regions = {"CUPTIE_EVENTS": RANK_WARPS, "CUPTIE_OUTPUT": "out.%r.json"}
        self.run_here(python(region), SIM_GPUS="GH100,GH100", **variables, **regions)

    def test_named_regions_record_their_run_and_flux_gives_each_rank_its_gpu(self):
        flux = {
            "FLUX_TASK_RANK": "5",
            "FLUX_TASK_LOCAL_ID": "1",
            "FLUX_JOB_SIZE": "8",
            "FLUX_JOB_ID": "f7",
        }
        self.count_region(1, SLURM_LOCALID="0", **flux)
        results = self.load("out.5.json")
        self.assertEqual(results["entries"][0]["values"], {RANK_WARPS: 24})
        self.assertEqual((results["run"]["job"], results["run"]["ranks"]), ("f7", 8))

    def test_a_torchrun_on_each_node_of_a_step_misses_no_rank(self):
        def run(step, node):
            worker = f"RANK=$((2 * {node} + own)) LOCAL_RANK=$own {WORKLOAD} gpu:0 fma32:1"
            torchrun = "export WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=train"
            slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_ID": step}
            script = f"{torchrun}; for own in 0 1; do {worker}; done"
            self.run_here([*STAT, "sh", "-c", script], SLURM_PROCID=node, **slurm)

        run("0", "0")
        run("0", "1")
        self.assertEqual(self.totals(*RANK_FILES), [(4, [], 32)])
        self.assertEqual(self.report(*RANK_FILES)["notes"], [])
        run("1", "0")
        self.assertEqual(self.totals(*RANK_FILES), [(4, [[2, 3]], 16), (4, [[0, 1]], 16)])

    def test_each_worker_of_torchrun_has_its_file_and_its_gpu(self):
        # Without a launcher above, and as the only task of an srun.
        task = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_STEP_NUM_TASKS": "1"}
        for outer in [{}, task]:
            for rank in "01":
                self.count_region(int(rank), RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", **outer)
            self.assertEqual(self.totals(*RANK_FILES[:2]), [(2, [], 48)])


class Silence(StatCase):
    def launcher(self, variables, heard):
        """Of four ranks. The others lose our variables, as on another node."""
        rank = f"env $lose {variables} {WORKLOAD} gpu:0 fma32:1"
        lose = f"[ $rank -lt {heard} ] || lose='-u CUDA_INJECTION64_PATH'"
        return ["sh", "-c", f"for rank in 0 1 2 3; do {lose}; {rank}; done"]

    def test_unheard_ranks_are_noted_whatever_the_command_inherited(self):
        launchers = [
            "OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=4",
            "SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=4 SLURM_STEP_ID=1",
            "FLUX_TASK_RANK=$rank FLUX_JOB_SIZE=4",
            "PALS_RANKID=$rank PMI_SIZE=4",
            "JSM_NAMESPACE_RANK=$rank JSM_NAMESPACE_SIZE=4",
            "RANK=$rank WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none",
        ]
        step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0"}
        alone = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}
        for variables in launchers:
            for inherited in [{}, {"SLURM_PROCID": "0"}, step, alone]:
                self.assertEqual(
                    self.blocks("", self.launcher(variables, 1), **inherited), {"": (1, 1)}
                )
                self.assertIn(
                    "only 1 of 4 ranks were seen to use CUDA, and not ranks 1-3", self.notes
                )

    def test_a_file_with_all_ranks_is_no_one_ranks(self):
        ranks = self.launcher("PMI_RANK=$rank PMI_SIZE=4", 4)
        self.assertEqual((self.blocks("", ranks, SLURM_PROCID="0"), self.notes), ({"": (4, 4)}, ""))
        self.assertEqual(
            (self.results["process"]["rank"], self.report("out.json")["notes"]), (None, [])
        )

    def test_a_trace_notes_them_too(self):
        said = self.cuptie(
            "trace -o out.json", self.launcher("PMI_RANK=$rank PMI_SIZE=4", 3)
        ).stderr
        self.assertIn("and not rank 3.", said)

    def test_a_launcher_that_gives_no_size_or_reaches_no_rank_gets_a_note(self):
        self.stat("", self.launcher("PALS_RANKID=$rank PALS_APID=a", 1))
        self.assertIn("1 of an unknown number of ranks", self.notes)
        self.stat("", self.launcher("PMI_RANK=$rank PMI_SIZE=4", 0))
        self.assertIn("ranks on other nodes", self.notes)

    def test_a_rank_that_sees_only_the_outputs_folder_is_heard(self):
        rank = ["env", "CUPTIE_JOB_LOCAL=/nonexistent", *workload("gpu:0 fma32:2 stop kill-job")]
        self.start_job([*STAT, *rank]).communicate()
        self.assertEqual(blocks_in(self.load(RANK_FILES[0])), {"": (1, 2)})
