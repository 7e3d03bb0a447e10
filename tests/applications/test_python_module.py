"""programs/python_module.py: the Python module beside PyTorch and CuPy"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from case import show
from places import SOURCES, STAGE

PRODUCTS = 20 << 26
# Two floats are read for each, and one is written.
BYTES = 12 * PRODUCTS


class Imports:
    def check(self, *imports):
        with tempfile.TemporaryDirectory() as folder:
            regions = Path(folder, "regions.json")
            variables = {
                "PYTHONPATH": str(STAGE / "python"),
                "CUPTIE_LIBRARY": str(STAGE / "lib/libcuptie.so.1"),
                "CUPTIE_EVENTS": "flops_fp32",
                "CUPTIE_OUTPUT": str(regions),
            }
            command = [sys.executable, "-B", SOURCES / "programs/python_module.py", *imports]
            done = subprocess.run(
                command, env=os.environ | variables, capture_output=True, text=True, timeout=120
            )
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            [region] = json.loads(regions.read_text())["entries"]
        counts = json.loads(done.stdout)
        show(counts)
        self.assertEqual(counts["exact"], {"flops_fp32": PRODUCTS})
        self.assertEqual(counts["multiplexed"]["flops_fp32"], PRODUCTS)
        self.assertAlmostEqual(counts["multiplexed"]["dram__bytes.sum"], BYTES, delta=0.02 * BYTES)
        self.assertEqual((region["name"], list(region["values"].values())), ("steps", [PRODUCTS]))

    def test_cuptie_is_imported_first(self):
        self.check("cuptie", self.framework)

    def test_cuptie_is_imported_last(self):
        self.check(self.framework, "cuptie")


@unittest.skipUnless(importlib.util.find_spec("torch"), "needs torch")
class ModuleWithPyTorch(Imports, unittest.TestCase):
    framework = "torch"


@unittest.skipUnless(importlib.util.find_spec("cupy"), "needs cupy")
class ModuleWithCuPy(Imports, unittest.TestCase):
    framework = "cupy"
