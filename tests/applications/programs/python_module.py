"""Counts a PyTorch or CuPy step with the Python module, and prints the counts as JSON.

The arguments are cuptie and the framework, in the order in which they are imported.
"""

import importlib
import json
import sys

ELEMENTS, STEPS = 1 << 26, 20

modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
cuptie = modules["cuptie"]

if torch := modules.get("torch"):
    left, right, product = (torch.ones(ELEMENTS, device="cuda") for _ in range(3))
    multiply = torch.mul
else:
    cupy = modules["cupy"]
    left, right, product = (cupy.ones(ELEMENTS, "float32") for _ in range(3))
    multiply = cupy.multiply


def steps():
    for _ in range(STEPS):
        multiply(left, right, out=product)


steps()
with cuptie.Counters("flops_fp32") as exact:
    steps()
with cuptie.Counters("flops_fp32", "dram__bytes.sum", multiplex=True) as multiplexed:
    steps()
cuptie.region("steps")(steps)()
print(json.dumps({"exact": exact.read(), "multiplexed": multiplexed.read()}))
