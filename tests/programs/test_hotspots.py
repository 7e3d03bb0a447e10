"""`cuptie hotspots`. The counts follow from the rule in tests/sim/cupti_pc_sampling.cpp."""

import csv
import fcntl
import io
import json
import os
import shutil
import signal
import time
from pathlib import Path

from support import (
    CUPTIE,
    OPEN_MPI,
    WARPS,
    WORKLOAD,
    Case,
    kill,
    needs_simulator,
    python,
    workload,
)

GATHER = "gather(float*)"
# For each block: a sample for each instruction, 8 more for a load, and 3 more for an FMA.
GATHER_LINES = {1: 2, 2: 1 + 8, 3: 2 * (1 + 3), 5: 2}
PER_GATHER = sum(GATHER_LINES.values())
PER_FMA = 11 + 3
SOURCE = """void gather(float *values) {
    float x = values[0];
\tx = fmaf(fmaf(x, y, y), y, y);
    y = x;
}
"""
TWO_GPUS = {"SIM_GPUS": "GH100,GH100"}


def samples_in(results, scope="kernel"):
    entries = [entry for entry in results["entries"] if entry["scope"] == scope]
    return {entry["name"]: entry["values"]["samples"] for entry in entries}


@needs_simulator
class HotspotsCase(Case):
    def hotspots(self, steps, options="", **more):
        """Each kernel's samples."""
        program = workload(steps) if isinstance(steps, str) else steps
        self.done = self.cuptie(f"hotspots -o out.json {options}", program, **more)
        self.results = self.load()
        self.lines = samples_in(self.results, "line")
        notes = self.results["notes"]
        self.notes = "\n".join(note for note in notes if "-lineinfo" not in note)
        return samples_in(self.results)

    def assert_whole(self, steps, expected, options="", **more):
        self.assertEqual((self.hotspots(steps, options, **more), self.notes), (expected, ""))

    def table(self, steps, **more):
        return self.cuptie("hotspots", workload(steps), **more).stderr


class Lines(HotspotsCase):
    def setUp(self):
        super().setUp()
        self.source = self.folder / "gather.cu"
        self.source.write_text(SOURCE)

    def test_the_slow_load_is_first_with_its_reason_and_text(self):
        self.assert_whole(f"gpu:0 source:{self.source} gather:10", {GATHER: 10 * PER_GATHER})
        expected = {f"{self.source}:{line}": 10 * each for line, each in GATHER_LINES.items()}
        self.assertEqual((self.lines, self.results["notes"]), (expected, []))
        kernel, first = self.results["entries"][:2]
        self.assertEqual(first["source"], {"kernel": GATHER, "text": "    float x = values[0];"})
        stalls = {"stall_long_scoreboard": 80, "stall_barrier": 0}
        self.assertEqual(
            first["values"], stalls | {"samples": 90, "stall_selected": 10, "stall_wait": 0}
        )
        self.assertEqual(
            kernel["values"], stalls | {"samples": 210, "stall_selected": 70, "stall_wait": 60}
        )
        self.assertTrue(all(metric["additive"] for metric in self.results["metrics"]))
        self.assertEqual(self.results["gpus"][0]["chip"], "GH100")

    def test_the_table_has_shares_words_and_text(self):
        # 42 samples in each kernel.
        table = self.table("gpu:0 gather:2 fma32:3")
        self.assertRegex(table, r"50\.0% +fma32 +79% nothing \(running\)\n")
        self.assertRegex(
            table,
            r"50\.0% +gather +38% global memory\n"
            r" +21\.4% +gather\.cu:2 +89% global memory +float x = values\[0\];\n"
            r" +19\.0% +gather\.cu:3 +75% an earlier result +x = fmaf",
        )
        self.assertRegex(table, "no source lines for 1 of 2 kernels.*-lineinfo")

    def test_the_table_fits_the_terminal(self):
        self.source.write_text(f"\nfloat x = {'宽' * 200};\n")
        for width in [50, 80, 132]:
            rows = self.table("gpu:0 gather:1", COLUMNS=str(width)).splitlines()
            rows = [row for row in rows if "%" in row or "宽" in row]
            self.assertTrue(any("float x = 宽" in row for row in rows))
            self.assertLessEqual(max(len(row) + row.count("宽") for row in rows), width)

    def test_without_line_information_there_are_kernels_and_advice(self):
        self.assert_whole("gpu:0 fma32:3 fma64:5", {"fma64": 5 * PER_FMA, "fma32": 3 * PER_FMA})
        self.assertEqual(self.lines, {})
        self.assertRegex(self.done.stderr, "no kernel has source lines.* with -lineinfo")

    def test_source_and_paths_stay_text(self):
        (self.folder / "=a\x1b[1m.cu").write_bytes(b"\n\x1b[2J\xff\xe2\x80\xae\r\n")
        steps = "gpu:0 source:=a\x1b[1m.cu gather:1"
        table = self.table(steps)
        self.assertRegex(table, r"=a\\u\{1b\}\[1m.cu:2 .*\\u\{1b\}\[2J\ufffd\\u\{202e\}\n")
        self.cuptie("hotspots -o out.csv", workload(steps))
        text = (self.folder / "out.csv").read_text()
        self.assertNotIn("\x1b", table + text)
        names = {row["name"] for row in csv.DictReader(io.StringIO(text)) if row["scope"] == "line"}
        self.assertEqual(names, {f"'=a\\u{{1b}}[1m.cu:{line}" for line in GATHER_LINES})

    def test_a_source_that_cannot_be_read_has_no_text(self):
        os.mkfifo(self.folder / "pipe")
        (self.folder / "empty").touch()
        for name in ["absent.cu", "pipe", "empty", "."]:
            self.hotspots(f"gpu:0 source:{name} gather:1")
            texts = [entry["source"]["text"] for entry in self.results["entries"][1:]]
            self.assertEqual(texts, [None] * len(GATHER_LINES))

    def test_a_diff_compares_samples_and_has_no_columns_of_times(self):
        self.hotspots("gpu:0 gather:1")
        (self.folder / "out.json").rename(self.folder / "old.json")
        self.hotspots("gpu:0 gather:3")
        printed = self.run_here([CUPTIE, "report", "--diff", "old.json", "out.json"]).stdout
        self.assertRegex(printed, r"kernel +change +sample\ngather +\+200.0% ")

    def test_each_unloaded_module_keeps_its_own_lines(self):
        steps = "gpu:0 source:a.cu gather:1 source:bb.cu gather:2 source:a.cu gather:4"
        self.assert_whole(steps, {GATHER: 7 * PER_GATHER})
        self.assertEqual((self.lines["a.cu:2"], self.lines["bb.cu:2"]), (5 * 9, 2 * 9))

    def test_modules_that_differ_in_one_byte_keep_their_own_lines(self):
        self.assert_whole(
            "gpu:0 source:a.cu gather:1 source:b.cu gather:2", {GATHER: 3 * PER_GATHER}
        )
        self.assertEqual((self.lines["a.cu:2"], self.lines["b.cu:2"]), (9, 2 * 9))

    def test_a_line_table_that_cannot_be_read_is_not_blamed_on_the_build(self):
        kernels = self.hotspots("gpu:0 gather:2", SIM_DAMAGED_LINES="1")
        self.assertEqual((kernels, self.lines), ({GATHER: 2 * PER_GATHER}, {}))
        self.assertRegex(self.notes, f"^{2 * PER_GATHER} samples .* modules could not be read$")
        self.assertNotIn("-lineinfo", self.done.stderr)


class OwnLines(HotspotsCase):
    FILES = "/app/step.cu /opt/lib/include/view.hpp /app/grid.h ../../gcc/pow.c /app/eos.cu"

    def run_ptx(self, kernel, before="", between="", options="", variables=None, **functions):
        """Ten blocks of `gather`. In the statements, `F:L` begins line L of the Fth of FILES, and
        `F:L<G:M` a line that is inlined at `G:M`."""
        ptx = [f'.file {number} "{path}"' for number, path in enumerate(self.FILES.split(), 1)]
        for name, body in {"_Z6gatherPf": kernel, **functions}.items():
            ptx.append(f".visible {'.func' if name in functions else '.entry'} {name}() {{")
            for statement in body.split(", "):
                place = statement.replace("<", " 0, inlined_at ").replace(":", " ")
                ptx.append(f".loc {place} 0" if ":" in statement else f"{statement};")
        text = "\n".join(ptx).encode()
        code = f"""
driver, module, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
gpu.gpu_select(0)
{before}
driver.cuModuleLoadData(ctypes.byref(module), {text!r})
driver.cuModuleGetFunction(ctypes.byref(function), module, b"_Z6gatherPf")
{between}
assert driver.cuLaunchKernel(function, 10, 1, 1, 32, 1, 1, 0, None, None, None) == 0
"""
        kernels = self.hotspots(python(code), options, **variables or {})
        lines = [entry for entry in self.results["entries"] if entry["scope"] == "line"]
        self.inner = {line["name"]: line["source"].get("inner") for line in lines}
        return kernels

    def test_a_librarys_inlined_code_is_charged_to_the_line_that_uses_it(self):
        self.run_ptx("1:5, mov, 2:70<1:5, ld.global, 2:71<1:5, mov, 2:70<1:6, fma.rn")
        self.assertEqual(self.lines, {"/app/step.cu:5": 110, "/app/step.cu:6": 40})
        view = "/opt/lib/include/view.hpp"
        self.assertEqual(self.inner["/app/step.cu:5"], {f"{view}:70": 90, f"{view}:71": 10})
        table = self.run_here([CUPTIE, "report", "out.json"]).stdout
        self.assertRegex(table, r"step\.cu:5 .*\n +82% of it in view\.hpp:70\n")

    def test_a_report_adds_up_the_ranks_inner_code_and_begins_with_the_hottest_file(self):
        self.FILES = "/app/step.cu /accel/include/launch.hpp"
        for rank, body in enumerate(["2:70<1:5, ld.global", "1:5, ld.global, 2:1, mov"]):
            self.run_ptx(body, variables={"SLURM_PROCID": str(rank), "SLURM_JOB_ID": "7"})
            self.results["run"]["origin"] = "one job"
            (self.folder / f"{rank}.json").write_text(json.dumps(self.results))
        self.run_here([CUPTIE, "report", "0.json", "1.json", "--html", "page.html"])
        page = (self.folder / "page.html").read_text()
        self.assertRegex(page, r">/app/step\.cu<.*>50\.0% in launch\.hpp:70<.*>/accel/include/")

    def test_an_authors_header_keeps_its_lines_unless_it_has_an_accessor(self):
        self.run_ptx("3:7<1:5, ld.global, 3:8<1:5, mov")
        self.assertEqual(self.lines, {"/app/grid.h:7": 90, "/app/grid.h:8": 10})
        self.run_ptx("3:7<1:5, ld.global, 3:7<1:6, mov")
        self.assertEqual(self.lines, {"/app/step.cu:5": 90, "/app/step.cu:6": 10})
        self.assertEqual(self.inner["/app/step.cu:6"], {"/app/grid.h:7": 10})

    def test_a_called_librarys_samples_go_to_the_callers_line(self):
        functions = {"pow": "4:9, mov, call core", "core": "fma.rn, fma.rn"}
        self.assertEqual(self.run_ptx("1:5, call pow, 1:6, mov", **functions), {GATHER: 120})
        self.assertEqual(self.lines, {"/app/step.cu:5": 110, "/app/step.cu:6": 10})
        self.assertEqual(self.inner["/app/step.cu:5"], {"../../gcc/pow.c:9": 20, "core": 80})
        self.assertEqual(self.results["notes"], [])

    def test_a_function_with_several_callers_is_divided_by_their_calls(self):
        body = "1:5, mov, mov, call pow, 1:6, call pow, call pow"
        self.run_ptx(body, pow="fma.rn, fma.rn", unused="1:9, call pow")
        self.assertEqual(self.lines, {"/app/step.cu:5": 30 + 80, "/app/step.cu:6": 20 + 160})
        self.assertRegex(self.notes, "^240 samples are in functions that several lines call")

    def test_an_authors_called_function_has_its_own_lines_in_its_kernel(self):
        kernels = self.run_ptx("1:5, call eos", eos="5:2, ld.global, 5:3, call pow", pow="fma.rn")
        self.assertEqual(kernels, {GATHER: 150})
        expected = {"/app/step.cu:5": 10, "/app/eos.cu:2": 90, "/app/eos.cu:3": 50}
        self.assertEqual(self.lines, expected)

    def test_a_child_kernel_has_its_own_entry_and_lines(self):
        kernels = self.run_ptx("1:5, launch child", child="1:2, ld.global")
        self.assertEqual((kernels, self.results["notes"]), ({GATHER: 10, "child": 90}, []))
        self.assertEqual(self.lines, {"/app/step.cu:5": 10, "/app/step.cu:2": 90})

    def test_called_code_that_is_loaded_before_sampling_starts_is_kept(self):
        lines = {"/app/step.cu:5": 10, "/app/eos.cu:2": 90}
        for more in [
            {"variables": {"CUDA_MODULE_LOADING": "EAGER"}},
            {
                "between": "gpu.gpu_fma32(1, 1, 1), driver.cuProfilerStart()",
                "options": "--from-start off",
            },
        ]:
            kernels = self.run_ptx("1:5, call eos", eos="5:2, ld.global", **more)
            self.assertEqual((kernels, self.lines, self.notes), ({GATHER: 100}, lines, ""))

    def test_called_code_that_cupti_does_not_name_is_noted(self):
        # The first context keeps the sampler until the second one launches a kernel.
        before = "gpu.gpu_kernel(b'fma32'), driver.cuCtxCreate_v4(ctypes.byref(module), None, 0, 0)"
        kernels = self.run_ptx("1:5, call eos", before=before, eos="5:2, ld.global")
        self.assertEqual(kernels, {GATHER: 10})
        self.assertRegex(self.notes, "^90 of 100 samples are left out")

    def test_a_file_has_one_name(self):
        self.FILES = "/app/step.cu /app/include/.././step.cu"
        self.run_ptx("1:5, mov, 2:5, mov")
        self.assertEqual(self.lines, {"/app/step.cu:5": 20})


class Work(HotspotsCase):
    def test_graphs_are_sampled_and_captures_survive(self):
        self.assert_whole("gpu:0 graph:3 beside:4", {"fma32": (3 + 4 + 1) * PER_FMA})
        self.assert_whole("gpu:0 fma32:1 captures:20", {"fma32": 61 * PER_FMA})

    def test_a_first_launch_beside_a_capture_is_noted(self):
        # The first context has the sampler, so the second one's first launch has to move it.
        self.assertEqual(self.hotspots("gpu:0 fma32:1 context:0 beside:4"), {"fma32": 2 * PER_FMA})
        self.assertRegex(self.notes, "^1 of the launches were not sampled.*stream capture")

    def test_a_program_that_is_never_idle_is_not_held_up(self):
        # set_flag has three instructions.
        self.assertEqual((self.hotspots("gpu:0 ahead:600")["set_flag"], self.notes), (1800, ""))

    def test_gpus_are_added_up_and_their_kernels_meet(self):
        self.assert_whole("gpu:0 fma32:1 gpu:1 fma32:2", {"fma32": 3 * PER_FMA}, **TWO_GPUS)
        self.assertEqual([gpu["device"] for gpu in self.results["gpus"]], [0, 1])
        self.assertEqual(len(self.hotspots("gpu:0 meet", **TWO_GPUS)), 2)

    def test_destroyed_contexts_lose_nothing(self):
        steps = "gpu:0 gather:1 reset gpu:0 gather:2 sleep:300 reset sleep:300 gpu:0 gather:4 reset"
        self.assert_whole(steps, {GATHER: 7 * PER_GATHER})

    def test_sampling_follows_the_context_a_few_times(self):
        self.assert_whole("gpu:0 fma32:1 context:0 fma32:2 gpu:0 fma32:4", {"fma32": 7 * PER_FMA})
        code = """
driver, own, primary = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
gpu.gpu_select(0), driver.cuCtxGetCurrent(ctypes.byref(primary))
driver.cuCtxCreate_v4(ctypes.byref(own), None, 0, 0)
for context in [primary, own] * 10:
    driver.cuCtxSetCurrent(context), gpu.gpu_fma32(1, 256, 100)
"""
        # After eight moves it stays in the primary context.
        self.assertEqual(self.hotspots(python(code)), {"fma32": (10 + 4) * PER_FMA})
        self.assertRegex(self.notes, "^6 of the launches were not sampled, as only one context")

    def test_the_program_may_choose_what_is_sampled(self):
        steps = "gpu:0 fma64:1 start fma32:2 stop fma64:4 start start gather:1 stop stop fma64:8"
        self.assert_whole(steps, {"fma32": 2 * PER_FMA, GATHER: PER_GATHER}, "--from-start off")
        self.assertEqual(self.hotspots(steps)["fma64"], 13 * PER_FMA)
        steps = "gpu:0 spin:1000 start fma32:2 reset gpu:0 fma32:1"
        self.assert_whole(steps, {"fma32": 3 * PER_FMA}, "--from-start off")
        self.assertEqual(self.hotspots("gpu:0 fma32:1", "--from-start off"), {})
        self.assertIn("no kernel after a cudaProfilerStart", self.notes)

    def test_memory_is_flat(self):
        self.hotspots("gpu:0 gathers:2000 sleep:600 peak gathers:20000 sleep:600 peak")
        early, late = map(int, self.done.stdout.split())
        self.assertEqual(self.lines["gather.cu:2"], 22000 * 9)
        self.assertLess(late - early, 1024)


class Losses(HotspotsCase):
    def test_dropped_samples_are_reported(self):
        self.assertEqual(self.hotspots("gpu:0 fma32:3 drop fma64:1"), {"fma32": 3 * PER_FMA})
        self.assertIn(f"dropped {PER_FMA} of {4 * PER_FMA} samples", self.notes)

    def test_an_overflow_is_reported(self):
        self.assertEqual(self.hotspots("gpu:0 fma32:3", "--period 11"), {})
        self.assertRegex(self.notes, "later work is left out.*overflowed. Try --period 13$")

    def test_records_beyond_a_buffer_are_fetched_or_reported(self):
        more, instructions = 40000, 40000 + 7
        # The next module's load puts them into the buffer that CUPTI keeps.
        for step, gathers in [("sleep:200", 1), ("gather:1", 2)]:
            kernels = self.hotspots(f"gpu:0 long-gather:{more} {step}")
            self.assertEqual(kernels, {GATHER: gathers * PER_GATHER + more})
            self.assertNotIn("missing", self.notes)
        self.hotspots(f"gpu:0 long-gather:{more}", SIM_DECODING_MILLISECONDS="60000")
        self.assertIn(f"last samples of {instructions - 2**15:,} instructions", self.notes)

    def test_each_failed_call_is_noted_and_harms_nothing(self):
        calls = "Enable GetNumStallReasons GetStallReasons SetConfigurationAttribute"
        calls += " Start Stop GetData Disable"
        for call in [f"cuptiPCSampling{name}" for name in calls.split()]:
            steps = f"gpu:0 fail:{call} start gather:1 stop reset gpu:0 start fma32:1 sleep:300"
            self.hotspots(steps, "--from-start off")
            self.assertIn(f"{call} failed", self.notes)

    def test_without_its_cubin_a_kernel_keeps_its_samples(self):
        steps = "fail:cuptiRegisterComputeCrcCallback gpu:0 gather:1"
        self.assertEqual((self.hotspots(steps), self.lines), ({GATHER: PER_GATHER}, {}))
        self.assertRegex(self.notes, "no lines: .*CrcCallback failed")

    def test_what_cannot_be_sampled_runs_and_says_why(self):
        for variables, why in [
            ({"SIM_GPUS": "none"}, "sees no GPU"),
            ({"SIM_REFUSAL": "35"}, "only administrators"),
            ({"SIM_CUPTI": "21"}, "needs CUPTI 12.4"),
            ({"SIM_CUPTI": "26", "SIM_GPUS": "GP100"}, "needs compute capability 7.0"),
            ({"CUPTIE_CALLBACKS": "off"}, "CUPTIE_CALLBACKS=off"),
        ]:
            steps = "exit:3" if "GPU" in why else "gpu:0 fma32:1 exit:3"
            self.assertEqual(self.hotspots(steps, status=3, **variables), {})
            self.assertIn(why, self.notes)

    def test_bad_options_are_refused_before_the_run(self):
        for options, status in [("--period 32", 2), ("-o absent/out.json", 1), ("-o %q", 1)]:
            done = self.cuptie(f"hotspots {options}", workload("say:ran"), status=status)
            self.assertEqual(done.stdout, "")


class Neighbours(HotspotsCase):
    COUNTERS = f"""
gpu.gpu_select(0)
library, control, value = cuptie(), ctypes.c_uint64(), ctypes.c_longlong()
library.cuptie_last_error.restype = ctypes.c_char_p
def start():
    library.cuptie_init()
    names = (ctypes.c_char_p * 1)(b"{WARPS}")
    assert library.cuptie_control_create_from_names(names, 1, None, ctypes.byref(control)) == 0
    print(library.cuptie_control_start(control), library.cuptie_last_error().decode())
launch = lambda blocks: gpu.gpu_fma32(blocks, 256, 100)
"""

    def test_counters_are_refused_while_it_samples(self):
        for backend in ["range", "sampled"]:
            program = python(self.COUNTERS + "launch(1), start(), launch(2)")
            self.assert_whole(program, {"fma32": 3 * PER_FMA}, CUPTIE_BACKEND=backend)
            self.assertRegex(self.done.stdout, "^-8 .*`cuptie hotspots` is sampling")

    def test_regions_are_refused_while_it_samples(self):
        code = "launch(1); library.cuptie_region_begin(b'r'); launch(2)\n"
        program = python(self.COUNTERS + code + "library.cuptie_region_end(b'r')")
        self.assert_whole(program, {"fma32": 3 * PER_FMA}, CUPTIE_EVENTS=WARPS)
        self.assertIn("`cuptie hotspots` is sampling", self.done.stderr)

    def test_profiler_control_is_refused(self):
        (self.folder / "conf").write_text(f"{WARPS}\n")
        code = """launch(1)
print(library.cuptie_profiler_initialize(b"conf", b"log", 0), library.cuptie_last_error().decode())
launch(2)"""
        self.assert_whole(python(self.COUNTERS + code), {"fma32": 3 * PER_FMA})
        self.assertRegex(self.done.stdout, "^[1-9].* `cuptie` command .* is measuring")

    def test_it_refuses_beside_counters_which_stay_right(self):
        code = "start(), launch(2), library.cuptie_control_read(control, ctypes.byref(value))\n"
        for backend in ["range", "sampled"]:
            program = python(self.COUNTERS + code + "print(value.value)")
            self.assertEqual(self.hotspots(program, CUPTIE_BACKEND=backend), {})
            self.assertRegex(self.notes, "^GPU 0 was not sampled: the program has started counters")
            self.assertRegex(self.done.stdout, "^0 .*\n16\n$")

    def test_the_programs_own_tracer_wins(self):
        steps = "gpu:0 fma32:1 tracer:subscribe tracer:record fma32:2 reset tracer:report"
        self.assertEqual(self.hotspots(steps), {"fma32": PER_FMA})
        self.assertEqual(self.done.stdout, "traced 1 kernels\n")
        self.assertRegex(self.notes, "^the program started a CUPTI tracer .* after 1 launch,.*$")

    def test_sampling_goes_on_beside_activity_records(self):
        steps = "gpu:0 fma32:1 tracer:record fma32:2 wait tracer:report"
        self.assertEqual(self.hotspots(steps), {"fma32": 3 * PER_FMA})
        self.assertEqual(self.done.stdout, "traced 1 kernels\n")
        self.assertIn("adds instructions", self.notes)

    def test_a_second_process_on_the_gpu_gets_a_note(self):
        has_pci_device = Path("/sys/bus/pci/devices/0000:00:00.0").exists()
        if has_pci_device:
            # The scenarios that lock that device take turns by this lock.
            turn = os.open("/sys/bus/pci/devices", os.O_RDONLY)
            self.addCleanup(os.close, turn)
            fcntl.flock(turn, fcntl.LOCK_EX)
        for variables, why in [({}, "counters are in use"), ({"SIM_PCI_DOMAIN": "0"}, "locked")]:
            if has_pci_device or not variables:
                first = [CUPTIE, "stat", "--", *workload("gpu:0 fma32:1 say:on read")]
                job = self.start_job(first, **variables)
                job.stdout.readline()
                self.assertEqual(self.hotspots("gpu:0 fma32:1", **variables), {})
                self.assertIn(why, self.notes)
                job.communicate("\n")


class Endings(HotspotsCase):
    def test_an_immediate_exit_loses_nothing(self):
        for step in ["exit", "_exit", "quick_exit"]:
            self.assert_whole(f"gpu:0 gather:2 {step}:3", {GATHER: 2 * PER_GATHER}, status=3)

    def test_an_endless_kernel_does_not_hold_up_the_exit(self):
        began = time.monotonic()
        self.assertEqual(self.hotspots("gpu:0 fma32:2 spin:100000")["fma32"], 2 * PER_FMA)
        self.assertLess(time.monotonic() - began, 9)
        self.assertIn("not sampled to the end", self.notes)

    def test_a_kill_leaves_the_last_checkpoint(self):
        program = workload("gpu:0 gather:2 spin:100000 read")
        job = self.start_job([CUPTIE, "hotspots", "-o", "out.json", "--", *program])
        self.wait_for_file(lambda results: samples_in(results, "line"))
        kill(job)
        self.assertEqual(samples_in(self.load())[GATHER], 2 * PER_GATHER)
        self.assertFalse(self.load()["run"]["has_ended"])

    def test_a_kill_right_after_a_stop_loses_nothing(self):
        for switch in ["on", "off"]:
            command = [CUPTIE, "hotspots", "-o", f"{switch}.json", "--from-start", switch, "--"]
            self.start_job(
                [*command, *workload("gpu:0 start gather:2 stop kill-job")]
            ).communicate()
            self.assertEqual(samples_in(self.load(f"{switch}.json")), {GATHER: 2 * PER_GATHER})

    def test_a_signal_is_passed_on_and_noted(self):
        self.hotspots(f"gpu:0 gather:2 raise:{signal.SIGTERM:d}", status=-signal.SIGTERM)
        self.assertRegex(self.notes, "SIGTERM.*\nits last samples could not be taken")

    def test_a_forked_child_ends_cleanly(self):
        code = """
gpu.gpu_select(0), gpu.gpu_fma32(2, 256, 100)
if os.fork() == 0:
    sys.exit()
assert os.wait()[1] == 0
"""
        self.assert_whole(python(code), {"fma32": 2 * PER_FMA})


class Processes(HotspotsCase):
    def test_processes_that_share_a_file_are_added_up(self):
        script = f"{WORKLOAD} gpu:0 gather:1; {WORKLOAD} gpu:0; {WORKLOAD} gpu:0 gather:2"
        self.assert_whole(["sh", "-c", script], {GATHER: 3 * PER_GATHER})
        self.assertEqual((self.lines["gather.cu:2"], self.files()), (3 * 9, ["out.json"]))

    def test_each_rank_gets_its_file(self):
        if not shutil.which("mpirun"):
            self.skipTest("needs mpirun")
        rank = ["flock", "turn", "sh", "-c", f"{WORKLOAD} gpu:0 gather:1$OMPI_COMM_WORLD_RANK"]
        self.cuptie("hotspots -o out.%r.json", ["mpirun", "-n", "2", *rank], **OPEN_MPI)
        for number in range(2):
            results = self.load(f"out.{number}.json")
            self.assertEqual(results["process"]["rank"], number)
            self.assertEqual(samples_in(results), {GATHER: (10 + number) * PER_GATHER})
