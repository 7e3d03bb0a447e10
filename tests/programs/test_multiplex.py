"""`cuptie stat` and named regions with several passes in one run"""

import csv
import io

from support import (
    CUPTIE,
    FMAS_PER_BLOCK,
    OPEN_MPI,
    WARPS,
    WARPS_PER_BLOCK,
    WORKLOAD,
    StatCase,
    kill,
    needs_simulator,
    python,
    workload,
)

BOTH = f"-e flops_fp32,{WARPS}"
FLOPS_PER_BLOCK = 2 * FMAS_PER_BLOCK
INSTRUCTIONS_PER_WARP = 4 * 100 + 8
LEGEND = "values are estimates"


def values_of(blocks):
    return {"flops_fp32": blocks * FLOPS_PER_BLOCK, WARPS: blocks * WARPS_PER_BLOCK}


def counts(entries):
    return {name: (entry["calls"], entry["values"]) for name, entry in entries.items()}


class Stat(StatCase):
    @needs_simulator
    def test_graphs_beside_a_capture_have_the_warps_of_their_records(self):
        total = self.stat(BOTH, "gpu:0 capture graphs:50 captured many:5000")[""]
        self.assertEqual(total["values"][WARPS], 5500 * WARPS_PER_BLOCK)
        self.assertGreater(total["estimates"][WARPS]["uncertainty"], 0)
        error = abs(total["values"]["flops_fp32"] - 5500 * FLOPS_PER_BLOCK)
        self.assertLessEqual(error, total["estimates"]["flops_fp32"]["uncertainty"])

    def test_the_blocks_of_the_average_sm_follow_from_the_grids(self):
        blocks, per_sm = "sm__ctas_launched.sum", "sm__ctas_launched.avg"
        sms = 1000 / self.stat(f"-e {per_sm}", "gpu:0 fma32:1000")[""]["values"][per_sm]
        options = f"-e {blocks},{per_sm} --multiplex --per-kernel --regions --exclude fma64"
        entries = self.stat(options, "gpu:0 many:9 push:a fma64:7 pop fma64:900 many:9")
        for name, expected in [("a", 7), ("fma64", 907), ("fma32", 18)]:
            self.assertAlmostEqual(entries[name]["values"][per_sm] * sms, expected)
            self.assertAlmostEqual(entries[name]["estimates"][per_sm]["uncertainty"], 0)

    def test_several_passes_take_one_run_and_say_that_they_are_estimates(self):
        entries = self.stat(BOTH, "gpu:0 say:ran many:500 " + "fma32:7 " * 10)
        self.assertEqual((self.done.stdout, counts(entries)), ("ran\n", {"": (1, values_of(570))}))
        for estimate in entries[""]["estimates"].values():
            self.assertEqual((estimate["launches"], estimate["left_out"]), (510, 0))
            self.assertIn(estimate["measured"], range(1, 100))
        self.assertIn(LEGEND, self.notes)
        self.assertNotIn("leave out", self.notes)

    def test_one_pass_stays_exact_unless_asked(self):
        self.assertNotIn("estimates", self.stat(f"-e {WARPS}", "gpu:0 many:50")[""])
        entry = self.stat(f"-e {WARPS} --multiplex", "gpu:0 many:500")[""]
        self.assertEqual(entry["values"], {WARPS: 4000})
        self.assertLess(entry["estimates"][WARPS]["measured"], 250)

    def assert_inside(self, entry, name, truth):
        estimate = entry["estimates"][name]
        self.assertLessEqual(abs(entry["values"][name] - truth), estimate["uncertainty"])
        self.assertEqual(estimate["left_out"], 0)

    def test_a_kernel_that_ran_once_has_the_bulk_pass_and_a_rough_value_by_its_pipe(self):
        entries = self.stat(f"{BOTH} --per-kernel", "gpu:0 fma32:3 " + "fma64:1 " * 9)
        self.assertEqual(entries["fma32"]["values"], {WARPS: 3 * WARPS_PER_BLOCK})
        self.assertIn("100.0% of the time of kernel fma32 (in flops_fp32)", self.notes)
        entries = self.stat("-e flops_fp64 --multiplex --per-kernel", "gpu:0 fma64:3")
        self.assert_inside(entries["fma64"], "flops_fp64", 3 * FLOPS_PER_BLOCK)
        self.assertIn("rough: flops_fp64 of kernel fma64", self.notes)

    @needs_simulator
    def test_hardware_counters_need_a_first_launch_and_one_for_each_pass(self):
        """The simulator needs three passes for this group."""
        entry = self.stat("-g limits --per-kernel", "gpu:0 " + "fma32:64 " * 4)["fma32"]
        self.assertEqual({it["left_out"] for it in entry["estimates"].values()}, {0})

    @needs_simulator
    def test_times_are_those_of_all_launches_and_not_of_patched_ones(self):
        steps = "gpu:0 many:90 " + "fma64:1 " * 10
        entries = self.stat(f"{BOTH} --per-kernel", steps, SIM_FMA_NANOSECONDS="90")
        self.assertAlmostEqual(entries["fma32"]["seconds"], 90 * 10e-6)
        self.assertAlmostEqual(entries["fma64"]["seconds"], 10 * 10e-6)

    @needs_simulator
    def test_a_patched_launch_unlike_all_others_makes_its_kernels_time_rough_everywhere(self):
        program = python("gpu.gpu_select(0)\nfor n in [100, 100, 10**6]: gpu.gpu_fma32(6, 128, n)")
        slow = {"SIM_FMA_NANOSECONDS": "100"}
        truth = self.stat(f"-e {WARPS} --per-kernel", program, **slow)["fma32"]["seconds"]
        (self.folder / "out.json").rename(self.folder / "exact.json")
        entry = self.stat(f"{BOTH} --per-kernel", program, **slow)["fma32"]
        doubt = entry["estimates"]["seconds"]["uncertainty"]
        self.assertLessEqual(abs(entry["seconds"] - truth), doubt)

        def printed(options):
            return self.run_here([CUPTIE, "report", *options.split(), "out.json"]).stdout

        self.assertRegex(printed(""), r"fma32 +100\.0% +~~\d+ ms +3 +~~")
        printed("--html out.html")
        self.assertRegex((self.folder / "out.html").read_text(), r">~~\d+ ms<")
        self.assertRegex(printed("--diff exact.json"), r"fma32 +100 ms +~~\d+ ms +~~\+")
        self.assertRegex(printed("--diff exact.json"), r"from 100 ms to ~~\d+ ms: ~~\+")
        rows = csv.DictReader(io.StringIO(printed("--format=csv --diff exact.json")))
        [row] = [row for row in rows if row["metric"] == "seconds"]
        self.assertEqual((row["old_uncertainty"], float(row["new_uncertainty"])), ("", doubt))
        self.cuptie(f"stat {BOTH} --per-kernel -o out.csv", program, **slow)
        rows = csv.DictReader(io.StringIO((self.folder / "out.csv").read_text()))
        self.assertEqual(float(next(rows)["seconds_uncertainty"]), doubt)

    @needs_simulator
    def test_a_percentage_that_is_no_share_may_exceed_100(self):
        name = "smsp__average_inst_executed_per_warp.pct"
        total = self.stat(f"-e {name} --multiplex", "gpu:0 many:100")[""]
        self.assertAlmostEqual(total["values"][name], 100 * INSTRUCTIONS_PER_WARP)

    @needs_simulator
    def test_a_metric_of_several_passes_joins_only_launches_of_like_times(self):
        """The simulator's rate is a block's 32 bytes over its instructions."""
        name = "lts__t_sector_hit_rate.pct"
        for period in [2, 3, 5]:
            program = python(f"""
gpu.gpu_select(0)
for step in range(300):
    gpu.gpu_fma32(4, 256, 1000 if step % {period} else 100)
""")
            total = self.stat(f"-e {name}", program, SIM_FMA_NANOSECONDS="100")[""]
            seconds = {100: 11, 1000: 101 * (period - 1)}
            rates = {fmas: 100 * 32 / (WARPS_PER_BLOCK * (4 * fmas + 8)) for fmas in seconds}
            mean = sum(rates[it] * seconds[it] for it in seconds) / sum(seconds.values())
            self.assertAlmostEqual(total["values"][name] / mean, 1, delta=0.01, msg=period)

    @needs_simulator
    def test_a_search_in_a_metrics_several_passes_leaves_the_run_its_results(self):
        program = python("""
gpu.gpu_select(0)
for step in range(18000):
    gpu.gpu_fma64(1000, 128, 100 if step % 900 < 899 else 10000)
""")
        total = self.stat(f"-g limits -e {WARPS}", program, SIM_FMA_NANOSECONDS="100")[""]
        self.assertEqual(total["values"][WARPS], 18000 * 4000)

    def test_a_table_says_why_a_value_is_missing(self):
        name = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
        table = self.cuptie(f"stat -e {name}", workload("gpu:0 many:3")).stderr
        self.assertRegex(table, r"(?s)not counted.*the whole run; --rerun")

    def test_a_total_has_the_launches_without_a_sample(self):
        total = self.stat(BOTH, "gpu:0 many:9 fma32:5")[""]
        self.assertEqual(total["values"], values_of(14))
        self.assert_inside(total, "flops_fp32", 14 * FLOPS_PER_BLOCK)

    @needs_simulator
    def test_copies_are_in_memory_counts_alone(self):
        options, steps = f"-e dram__bytes_read.sum,{WARPS}", "gpu:0 many:20 " + "copy:1 " * 9
        exact = self.stat(options, steps)[""]["values"]
        self.assertEqual(exact, {"dram__bytes_read.sum": 20 * 32 + 9 * 10**6, WARPS: 160})
        self.assertEqual(self.stat(f"{options} --multiplex", steps)[""]["values"], exact)

    def test_regions_and_kernels_combine_even_under_one_name(self):
        steps = "gpu:0 push:all push:fma32 many:30 pop push:idle pop many:20 pop many:1"
        self.stat(f"{BOTH} --regions --per-kernel", steps)
        entries = {(each["scope"], each["name"]): each for each in self.results["entries"]}
        expected = {
            ("region", "all"): (1, values_of(50)),
            ("region", "fma32"): (1, values_of(30)),
            ("kernel", "fma32"): (51, values_of(51)),
        }
        self.assertEqual(counts(entries), expected)
        refused = self.cuptie(f"stat -e {WARPS} --regions --per-kernel", ["true"], status=1)
        self.assertIn("only with --multiplex", refused.stderr)

    def test_a_graph_is_one_unit_and_its_kernels_have_their_times(self):
        entries = self.stat(f"{BOTH} --per-kernel", "gpu:0 graphs:40")
        counted = {name: (it["calls"], it["values"].get(WARPS)) for name, it in entries.items()}
        self.assertEqual(counted, {"(CUDA graph)": (40, 3200), "fma32 (in graphs)": (40, None)})
        self.assertAlmostEqual(*(entry["seconds"] for entry in entries.values()))
        table = self.run_here([CUPTIE, "report", "out.json"]).stdout
        self.assertRegex(table, r"fma32 \(in graphs\) +100\.0%")

    def test_launches_can_be_chosen(self):
        steps = "gpu:0 many:10 start push:a many:20 fma64:1 pop many:40 stop many:80"
        for options, launches in [
            ("--from-start off --kernel 32", 60),
            ("--nvtx-include a --kernel 32 --launch-skip 5", 15),
            ("--launch-limit 25", 25),
        ]:
            entries = self.stat(f"{BOTH} --per-kernel {options}", steps)
            self.assertEqual(counts(entries), {"fma32": (launches, values_of(launches))})

    @needs_simulator
    def test_kernels_that_meet_across_gpus_do_not_hang_once_excluded(self):
        options = f"{BOTH} --per-kernel --exclude wait_for"
        entries = self.stat(options, "gpu:1 gpu:0 many:10 meet", SIM_GPUS="GH100,GH100")
        self.assertEqual(counts(entries)["wait_for_flag on GPU 0"], (1, {WARPS: 1}))
        self.assertEqual(counts(entries)["fma32 on GPU 0"], (10, values_of(10)))

    @needs_simulator
    def test_a_measured_launch_returns_while_its_kernel_waits_for_the_host(self):
        entries = self.stat(f"{BOTH} --per-kernel", "gpu:0 polled many:10")
        self.assertEqual(entries["wait_for_flag"]["values"][WARPS], 1)
        self.assertEqual(counts(entries)["fma32"], (10, values_of(10)))

    def test_a_tracer_of_the_program_wins(self):
        steps = "gpu:0 many:20 tracer:subscribe tracer:record fma32:2 fma32:4 wait tracer:report"
        self.assertEqual(counts(self.stat(BOTH, steps)), {"": (1, values_of(20))})
        self.assertEqual(self.done.stdout, "traced 2 kernels\n")
        self.assertIn("tracer of its own after 20 launches", self.notes)

    def test_without_the_slot_the_program_runs_and_the_reason_is_given(self):
        self.assertEqual(self.stat(BOTH, "gpu:0 many:5 say:ran", CUPTIE_CALLBACKS="off"), {})
        self.assertEqual(self.done.stdout, "ran\n")
        self.assertIn("CUPTIE_CALLBACKS=off", self.notes)

    def test_exits_and_kills_lose_nothing(self):
        self.assertEqual(self.stat(BOTH, "gpu:0 many:3 _exit:0")[""]["values"], values_of(3))
        command = [CUPTIE, "stat", *BOTH.split(), "-o", "out.json", "--"]
        job = self.start_job(command + workload("gpu:0 many:4 read"))
        self.wait_for_file(lambda it: [each["values"] for each in it["entries"]] == [values_of(4)])
        kill(job)
        self.start_job(command + workload("gpu:0 many:5 stop kill-job")).communicate()
        self.assertEqual(self.load()["entries"][0]["values"], values_of(5))

    def test_a_groups_metrics_take_their_uncertainty_from_their_events(self):
        (self.folder / "mine.toml").write_text(
            '[[metric]]\nname = "triple"\nformula = "3 * flops_fp32"\nadditive = true\n'
            f'[[metric]]\nname = "each"\nformula = "flops_fp32 / {WARPS}"\n'
        )
        varying = python(
            "gpu.gpu_select(0)\nfor n in range(400): gpu.gpu_fma32(1, 32, 1 + n * 37 % 101)"
        )
        total = self.stat(f"{BOTH} -g mine.toml", varying)[""]
        spread = {name: each["uncertainty"] for name, each in total["estimates"].items()}
        truth = 64 * sum(1 + n * 37 % 101 for n in range(400))
        self.assertLessEqual(abs(total["values"]["flops_fp32"] - truth), spread["flops_fp32"])
        self.assertTrue(0 < spread["flops_fp32"] < truth / 2 and spread[WARPS] == 0)
        self.assertAlmostEqual(spread["triple"] / spread["flops_fp32"], 3)
        self.assertAlmostEqual(spread["each"] / spread["flops_fp32"], 1 / 400)

    def test_a_zero_from_samples_is_neither_proved_nor_called_rough(self):
        (self.folder / "mine.toml").write_text(
            '[[metric]]\nname = "rate"\nformula = "flops_fp64 / seconds"\n'
            '[[metric]]\nname = "product"\nformula = "flops_fp64 * flops_fp16"\n'
            '[[metric]]\nname = "one"\nformula = "flops_fp64 + 1"\n'
        )
        options = f"{BOTH},flops_fp64 -g mine.toml --per-kernel"
        entry = self.stat(options, "gpu:0 many:500 " + "fma64:7 " * 20)["fma32"]
        for name in ["flops_fp64", "rate", "product"]:
            self.assertEqual(entry["values"][name], 0)
            self.assertGreater(entry["estimates"][name]["uncertainty"], 0)
            self.assertTrue(entry["estimates"][name]["only_zeros"])
        self.assertNotIn("only_zeros", entry["estimates"]["one"])
        self.stat(f"{BOTH},flops_fp64 --per-kernel", "gpu:0 many:500 " + "fma64:7 " * 20)
        self.assertNotIn("rough", self.notes)
        table = self.run_here([CUPTIE, "report", "out.json"]).stdout
        self.assertRegex(table, r"fma32 .* ~0\b")
        self.assertNotIn("~~", table)
        text = self.run_here([CUPTIE, "report", "out.json", "--format", "csv"]).stdout
        rows = [row for row in csv.DictReader(io.StringIO(text)) if row["name"] == "fma32"]
        marks = {row["metric"]: row["only_zeros"] for row in rows}
        self.assertEqual((marks["flops_fp64"], marks["flops_fp32"]), ("true", ""))

    @needs_simulator
    def test_a_rate_is_as_uncertain_as_the_time_of_a_patched_launch(self):
        fmas = [100] * 2 + [10**6] + [100] * 300
        (self.folder / "own.toml").write_text(
            f'[[metric]]\nname = "rate"\nformula = "{WARPS} / seconds"\n'
        )
        code = f"gpu.gpu_select(0)\nfor n in {fmas}: gpu.gpu_fma32(1, 32, n)"
        options = f"{BOTH} -g own.toml --per-kernel"
        entry = self.stat(options, python(code), SIM_FMA_NANOSECONDS="10")["fma32"]
        # A simulated kernel takes 1 us and its FMAs' time.
        truth = len(fmas) / sum(1e-6 + 1e-8 * each for each in fmas)
        error = abs(entry["values"]["rate"] - truth)
        self.assertEqual(entry["estimates"][WARPS]["uncertainty"], 0)
        self.assertTrue(0.01 * truth < error <= entry["estimates"]["rate"]["uncertainty"])

    @needs_simulator
    def test_rough_values_and_doubtful_times_have_notes(self):
        code = "gpu.gpu_select(0)\nfor n in {}: gpu.gpu_fma32(1, 32, n)"
        options, speed = f"{BOTH} --per-kernel", {"SIM_FMA_NANOSECONDS": "10"}
        self.stat(options, python(code.format([100] * 2 + [10**6] + [100] * 300)), **speed)
        self.assertIn("time is an estimate too", self.notes)
        self.stat(options, python(code.format([100] + [10**6] + [100] * 300)), **speed)
        self.assertIn("rough: flops_fp32 of kernel fma32 (± ", self.notes)
        table = self.run_here([CUPTIE, "report", "out.json"]).stdout
        self.assertRegex(table, r"(?s)\nfma32 [^\n]* ~~[\d,]+ .*~~ marks a rough estimate")
        self.stat(f"{BOTH} --per-kernel", "gpu:0 many:300", SIM_FMA_NANOSECONDS="10")
        self.assertNotRegex(self.notes, "rough|estimate too")

    @needs_simulator
    def test_the_truth_is_within_the_uncertainty_when_work_changes_at_one_size(self):
        small, large = [100], [10_000]
        for fmas in [
            [10**6] + small * 300,
            small * 10 + [10**6] + small * 300,
            small * 200 + large * 200,
            large * 200 + small * 2000,
            (small + large) * 200,
            (large + small) * 200,
        ]:
            code = f"gpu.gpu_select(0)\nfor n in {fmas}: gpu.gpu_fma32(1, 32, n)"
            total = self.stat(BOTH, python(code), SIM_FMA_NANOSECONDS="10")[""]
            flops, estimate = total["values"]["flops_fp32"], total["estimates"]["flops_fp32"]
            self.assertLessEqual(abs(flops - 64 * sum(fmas)), estimate["uncertainty"] + 1)
            self.assertLessEqual(flops, 64 * max(fmas) * len(fmas))

    @needs_simulator
    def test_a_sum_covers_a_process_without_a_value_or_has_none(self):
        def total(*runs):
            script = "; ".join(f"{WORKLOAD} gpu:0 {steps}" for steps in runs)
            return self.stat(BOTH, ["sh", "-c", script])[""]

        for runs in [("many:9", "fma32:5"), ("fma32:5", "many:9")]:
            self.assertEqual(total(*runs)["values"], {WARPS: 14 * WARPS_PER_BLOCK})
        for runs, blocks in [
            (("many:99", "fma32:500"), 599),
            (("fma32:500", "fma64:1 " * 99), 500),
        ]:
            entry = total(*runs)
            estimate = entry["estimates"]["flops_fp32"]
            error = abs(entry["values"]["flops_fp32"] - blocks * FLOPS_PER_BLOCK)
            self.assertLessEqual(error, estimate["uncertainty"])
            self.assertAlmostEqual(estimate["left_out"], 0.01)
            self.assertNotIn("only_zeros", estimate)

    @needs_simulator
    def test_a_long_launch_without_a_sample_has_the_sass_count_of_its_instructions(self):
        code = "for _ in range(3000): gpu.gpu_fma32(1, 32, 100)\ngpu.gpu_fma64(1000, 32, 10000)"
        name = "smsp__sass_inst_executed.sum"
        program = python(f"gpu.gpu_select(0)\n{code}")
        total = self.stat(f"--multiplex -e {name}", program, SIM_FMA_NANOSECONDS="10")[""]
        # A simulated warp has 8 instructions, and 4 for each FMA.
        truth = 3000 * (8 + 4 * 100) + 1000 * (8 + 4 * 10000)
        self.assert_inside(total, name, truth)

    @needs_simulator
    def test_a_sampled_kernel_is_not_given_the_count_of_a_short_one_without_a_sample(self):
        name = "sm__inst_executed_pipe_fp64.sum"
        options = f"-e {name} --multiplex --per-kernel --exclude fma64"
        entries = self.stat(options, "gpu:0 fma64:1 many:3000", SIM_FMA_NANOSECONDS="10")
        self.assertEqual(entries["fma32"]["values"][name], 0)
        # A simulated warp has one more of the pipe's instructions than FMAs.
        self.assertEqual(entries["fma64"]["values"][name], WARPS_PER_BLOCK + FMAS_PER_BLOCK // 32)

    def test_exclusions_take_commas_and_one_that_matches_nothing_is_named(self):
        entries = self.stat(f"{BOTH} --per-kernel --exclude 32,fma,typo", "gpu:0 many:9 fma64:1")
        measured = {name: it["estimates"][WARPS]["measured"] for name, it in entries.items()}
        self.assertEqual(measured, {"fma32": 0, "fma64": 0})
        unmatched = [note for note in self.results["notes"] if "--exclude" in note]
        self.assertEqual(unmatched, ["no kernel matched --exclude *typo*"])
        entries = self.stat(f"{BOTH} --per-kernel --exclude 64,", "gpu:0 many:9 fma64:1")
        self.assertEqual(counts(entries)["fma32"], (9, values_of(9)))
        self.assertEqual(entries["fma64"]["estimates"][WARPS]["measured"], 0)

    def test_regions_say_that_a_choice_of_kernels_narrows_them(self):
        options = f"{BOTH} --per-kernel --regions --kernel 32"
        entries = self.stat(options, "gpu:0 push:a many:9 fma64:1 pop")
        self.assertEqual(entries["a"]["values"], values_of(9))
        self.assertIn("regions have only the launches that were chosen", self.notes)

    def test_a_comparison_marks_the_side_that_has_estimates(self):
        for name, mode in [("old", "--multiplex"), ("new", "")]:
            options = f"stat -e {WARPS} --per-kernel {mode} -o {name}.json"
            self.cuptie(options, workload("gpu:0 many:100"))
        diff = [CUPTIE, "report", "--diff", "old.json", "new.json"]
        self.assertIn("~800→800", self.run_here(diff).stdout)
        self.assertRegex(self.run_here([*diff, "--full"]).stdout, r"~800 +800 ")
        rows = csv.DictReader(io.StringIO(self.run_here([*diff, "--format", "csv"]).stdout))
        row = next(row for row in rows if row["metric"] == WARPS)
        self.assertEqual((row["old_uncertainty"], row["new_uncertainty"]), ("0", ""))

    def test_tables_and_csv_mark_estimates(self):
        program = workload("gpu:0 many:100")
        table = self.cuptie(f"stat {BOTH}", program).stderr
        self.assertRegex(table, r"launched.sum +~800 .*± 0% +\([\d.]+% measured\)")
        self.assertRegex(self.cuptie(f"stat {BOTH} --per-kernel", program).stderr, r"fma32 .* ~800")
        self.cuptie(f"stat {BOTH} -o out.csv", program)
        rows = csv.DictReader(io.StringIO((self.folder / "out.csv").read_text()))
        row = next(row for row in rows if row["metric"] == WARPS)
        self.assertEqual((row["launches"], row["uncertainty"], row["left_out"]), ("100", "0", "0"))

    @needs_simulator
    def test_sums_over_ranks_and_over_processes_keep_the_estimates(self):
        script = f"CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK {WORKLOAD} gpu:0 many:9 fma32:5"
        launch, machine = ["mpirun", "-n", "2"], OPEN_MPI | {"SIM_GPUS": "GH100,GH100"}
        stat = [CUPTIE, "stat", *BOTH.split(), "-o", "rank%r.json", "--"]
        self.run_here([*launch, *stat, "sh", "-c", script], **machine)
        line = self.report("rank0.json", "rank1.json")["entries"][0]["metrics"][0]
        in_one_file = self.stat(BOTH, [*launch, "sh", "-c", script], **machine)[""]
        self.assertEqual(line["total"], in_one_file["values"]["flops_fp32"])
        self.assertEqual(line["total"], 28 * FLOPS_PER_BLOCK)
        for estimate in [line["estimate"], in_one_file["estimates"]["flops_fp32"]]:
            self.assertEqual((estimate["launches"], estimate["left_out"]), (20, 0))
        report = [CUPTIE, "report", "rank0.json", "rank1.json"]
        self.assertRegex(self.run_here(report).stdout, r"flops_fp32 .*~1,433,600 .*± [\d.]+%")
        rows = csv.DictReader(io.StringIO(self.run_here([*report, "--format", "csv"]).stdout))
        self.assertEqual({row["launches"] for row in rows if row["metric"] == WARPS}, {"20"})


@needs_simulator
class TensorPasses(StatCase):
    # The simulator's weights for a block of 8 warps.
    FP16, FP64 = 3 + 5 * 8, 512

    def check_run(self, expected, options, runs, **settings):
        options, steps = f"-e {','.join(expected)} {options}", "gpu:0 say:ran many:100"
        self.assertEqual(self.stat(options, steps, **settings)[""]["values"], expected)
        self.assertEqual(self.done.stdout, "ran\n" * runs)
        self.assertNotIn("runs were made", self.notes)

    def check_both_modes(self, expected, work, runs):
        self.check_run(expected, "", 1, SIM_TENSOR=work)
        self.check_run(expected, "--rerun", runs, SIM_TENSOR=work)

    def check(self, work, runs, fp16, fp64):
        """FP16 has two counters, of which one joins the first pass. So there are three passes."""
        expected = {"flops_tensor_fp16": 100 * fp16, "flops_tensor_fp64": 100 * fp64, WARPS: 800}
        self.check_both_modes(expected, work, runs)
        self.assertEqual(f"{runs} of the 3 runs are enough" in self.done.stderr, runs < 3)

    def test_a_program_without_tensor_operations_is_not_run_again_for_them(self):
        self.check("none", 1, 0, 0)

    def test_loading_constants_is_no_tensor_operation(self):
        self.check("constants", 1, 0, 0)

    def test_a_program_gets_the_passes_of_its_types(self):
        self.check("constants,fp64", 2, 0, self.FP64)
        self.check("constants,fp16", 2, self.FP16, 0)
        self.check("fp16,fp64", 3, self.FP16, self.FP64)

    def test_the_total_adds_up_all_types(self):
        for work, runs, per_block in [("none", 1, 0), ("fp16,fp64", 4, self.FP16 + self.FP64)]:
            self.check_both_modes({"flops_tensor": 100 * per_block, WARPS: 800}, work, runs)

    def test_a_chip_that_loads_no_constants_there_is_judged_by_the_pipes_cycles(self):
        for work, runs, per_block in [("none", 1, 0), ("fp16", 2, self.FP16)]:
            expected = {"flops_tensor": 100 * per_block}
            self.check_run(expected, "--rerun", runs, SIM_TENSOR=work, SIM_GPUS="GA100")


class NamedRegions(StatCase):
    def regions(self, code, **variables):
        opening = """
regions = cuptie()
gpu.gpu_select(0)
def inside(name, work):
    regions.cuptie_region_begin(name); work(); regions.cuptie_region_end(name)
"""
        events = {"CUPTIE_EVENTS": f"flops_fp32,{WARPS}", "CUPTIE_OUTPUT": "out.json"}
        self.run_here(python(opening + code), **events | {"CUPTIE_MULTIPLEX": "1"} | variables)
        self.notes = "\n".join(self.load()["notes"])
        return {entry["name"]: entry for entry in self.load()["entries"]}

    def test_each_has_the_launches_made_inside_it(self):
        code = """
for _ in range(100):
    inside(b"step", lambda: (gpu.gpu_fma32(3, 256, 100), inside(b"inner", lambda: gpu.gpu_fma32(5, 256, 100))))
    inside(b"host", lambda: None)
    gpu.gpu_fma32(3, 256, 100)
"""
        expected = {"step": 800, "inner": 500, "host": 0}
        self.assertEqual(
            counts(self.regions(code)),
            {name: (100, values_of(it)) for name, it in expected.items()},
        )
        self.assertIn(LEGEND, self.notes)

    @needs_simulator
    def test_one_kernel_with_different_work_in_two_regions_is_not_passed_off_as_alike(self):
        code = """
for _ in range(300):
    inside(b"coarse", lambda: gpu.gpu_fma32(1, 256, 1000))
    inside(b"fine", lambda: gpu.gpu_fma32(1, 256, 8000))
"""
        entries = self.regions(code, SIM_FMA_NANOSECONDS="10")
        for name, fmas in [("coarse", 1000), ("fine", 8000)]:
            error = abs(entries[name]["values"]["flops_fp32"] - 300 * 512 * fmas)
            self.assertLessEqual(error, entries[name]["estimates"]["flops_fp32"]["uncertainty"] + 1)

    @needs_simulator
    def test_a_region_of_short_launches_does_not_pass_for_like_ones_twice_as_long(self):
        code = """
inside(b"many", lambda: [gpu.gpu_fma32(1, 256, 100) for _ in range(3000)])
inside(b"few", lambda: [gpu.gpu_fma32(1, 256, 1) for _ in range(2)])
"""
        few = self.regions(code, SIM_FMA_NANOSECONDS="10")["few"]
        self.assert_inside_or_missing(few, "flops_fp32", 2 * 512)

    @needs_simulator
    def test_a_region_is_not_as_certain_as_the_whole_of_its_excluded_kernel(self):
        code = """
inside(b"a", lambda: [gpu.gpu_fma64(1000, 256, fmas) for fmas in [100, 1, 1]])
inside(b"b", lambda: gpu.gpu_fma32(10, 256, 10000))
inside(b"a", lambda: [gpu.gpu_fma32(10, 256, 100) for _ in range(300)])
"""
        name = "sm__ops_path_tensor_src_fp64.sum"
        variables = {"CUPTIE_EVENTS": f"flops_fp64,{name}", "CUPTIE_MULTIPLEX_EXCLUDE": "fma32"}
        entries = self.regions(code, SIM_FMA_NANOSECONDS="10", **variables)
        self.assert_inside_or_missing(entries["b"], name, 10 * TensorPasses.FP64)

    @needs_simulator
    def test_a_region_with_the_large_launches_of_an_excluded_kernel_does_not_get_the_mean(self):
        code = """
inside(b"a", lambda: [gpu.gpu_fma64(1, 256, 10000) for _ in range(10)])
inside(b"a", lambda: [gpu.gpu_fma32(10, 256, 100) for _ in range(300)])
inside(b"b", lambda: [gpu.gpu_fma32(1, 256, 100) for _ in range(3000)])
"""
        entries = self.regions(code, SIM_FMA_NANOSECONDS="10", CUPTIE_MULTIPLEX_EXCLUDE="fma32")
        self.assert_inside_or_missing(entries["a"], "flops_fp32", 300 * 10 * 512 * 100)

    def assert_inside_or_missing(self, entry, name, truth):
        error = abs(entry["values"].get(name, truth) - truth)
        self.assertLessEqual(error, entry["estimates"][name]["uncertainty"])

    def test_their_edges_do_not_wait_for_the_gpu(self):
        code = """
driver, flag, timeout = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64(), ctypes.c_uint64(30 * 10**9)
streams = [ctypes.c_void_p(), ctypes.c_void_p()]
for stream in streams: driver.cuStreamCreate(ctypes.byref(stream), 1)
driver.cuMemAlloc_v2(ctypes.byref(flag), ctypes.c_size_t(4))
arguments = (ctypes.c_void_p * 2)(ctypes.addressof(flag), ctypes.addressof(timeout))
gpu.gpu_launch(b"set_flag", 1, 1, None, arguments)
gpu.gpu_launch(b"wait_for_flag", 1, 1, None, arguments)
driver.cuMemsetD32_v2(flag, 0, ctypes.c_size_t(1))
gpu.gpu_synchronize()
began = time.monotonic()
inside(b"post", lambda: gpu.gpu_launch(b"wait_for_flag", 1, 1, streams[0], arguments))
gpu.gpu_launch(b"set_flag", 1, 1, streams[1], arguments)
assert time.monotonic() - began < 30
"""
        self.assertEqual(self.regions(code, CUPTIE_MULTIPLEX_EXCLUDE="wait")["post"]["calls"], 1)

    def test_a_bad_setting_is_named(self):
        entries = self.regions('inside(b"a", lambda: None)', CUPTIE_MULTIPLEX="yes")
        self.assertEqual(counts(entries), {"a": (1, {})})
        self.assertIn('CUPTIE_MULTIPLEX is "yes"', self.notes)
