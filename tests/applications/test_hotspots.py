"""programs/slow_load.cu: the line that `cuptie hotspots` finds, and the memory that it takes"""

import json
import shutil
import subprocess
import tempfile
import unittest
from functools import cache
from pathlib import Path

import compiler
import schedule
from case import show
from places import RUNS, SOURCES, STAGE

SOURCE = SOURCES / "programs/slow_load.cu"
SLOW_LINE = next(
    number
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if "// the slow load" in line
)


@cache
def program(*options):
    path = compiler.folder() / "".join(["slow_load", *options])
    command = ["nvcc", "-std=c++17", "-O2", f"-arch={compiler.architecture()}", *options]
    subprocess.run([*command, "-o", path, SOURCE], check=True, timeout=300)
    return path


@unittest.skipUnless(shutil.which("nvcc"), "needs nvcc")
class Hotspots(unittest.TestCase):
    def setUp(self):
        # Other tests' kernels would take turns with ours. This also makes the folder for runs.
        schedule.wait_for_quiet()

    def sample(self, *command):
        """Returns the early and the last peak of memory in KiB."""
        output = Path(tempfile.mkdtemp(prefix="hotspots.", dir=RUNS)) / "out.json"
        command = [STAGE / "bin/cuptie", "hotspots", "-o", output, "--", *command]
        printed = subprocess.check_output(command, text=True, timeout=120)
        self.results = json.loads(output.read_text())
        return [int(word) for word in printed.split()]

    def check_the_slow_line(self, mode):
        self.sample(program("-lineinfo"), mode, "1")
        kernel, line = self.results["entries"][:2]
        samples = line["values"]["samples"]
        share = samples / kernel["values"]["samples"]
        waiting = line["values"]["stall_long_scoreboard"] / samples
        show(f"{line['name']}: {samples:,} samples, {share:.0%} of all, {waiting:.0%} for memory")
        self.assertEqual(self.results["notes"], [])
        self.assertRegex(kernel["name"], r"^chase\(")
        self.assertEqual(line["name"], f"{SOURCE}:{SLOW_LINE}")
        self.assertIn("at = next[at];", line["source"]["text"])
        self.assertGreater(min(share, waiting), 0.5)

    def test_the_slow_load_is_first(self):
        self.check_the_slow_line("long")

    def test_the_slow_load_is_first_in_a_graph(self):
        self.check_the_slow_line("graph")

    def test_without_lineinfo_there_are_kernels_and_advice(self):
        self.sample(program(), "long", "1")
        self.assertEqual({entry["scope"] for entry in self.results["entries"]}, {"kernel"})
        self.assertRegex(self.results["entries"][0]["name"], r"^chase\(")
        self.assertIn("-lineinfo", " ".join(self.results["notes"]))

    def test_memory_is_flat_over_a_minute(self):
        early, last = self.sample(program("-lineinfo"), "long", "60")
        show(f"the peak grew from {early:,} to {last:,} KiB")
        self.assertEqual(self.results["notes"], [])
        self.assertLess(last - early, 4096)
