"""Compiles the programs and the meters with nvcc: in parallel, and once for the same sources."""

import ctypes
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from places import CACHE, SOURCES, STAGE

PROGRAM = "programs/phases.cpp -ldl"
LIBRARY = "-shared -Xcompiler -fPIC -cudart none"
TARGETS = {
    "libphases.so": f"{PROGRAM} {LIBRARY}",
    "papi_meter.so": f"meters/papi.cpp {LIBRARY} -lpapi",
    "regions_meter.so": f"meters/regions.cpp {LIBRARY} -lcuptie",
    "profiler_meter.so": f"meters/profiler.cpp {LIBRARY} -lcuptie",
    "captures": f"programs/captures.cu {PROGRAM}",
    "estimates": f"programs/estimates.cu {PROGRAM} -lpapi -lcuptie",
    "graphs": f"programs/graphs.cu {PROGRAM}",
    "host_function": f"programs/host_function.cu {PROGRAM} -lpapi",
    "limits": f"programs/limits.cu {PROGRAM} -lcublas",
    "modules": f"programs/modules.cu {PROGRAM} -lcuda",
    "never_idle": f"programs/never_idle.cu {PROGRAM} -lcuda",
    "solver": f"programs/solver.cu {PROGRAM} -lcublas -lcusparse",
}


def fingerprint():
    files = [*sorted(SOURCES.glob("*/*.[ch]*")), *sorted(STAGE.glob("include/*.h"))]
    contents = b"".join(path.read_bytes() for path in files)
    return hashlib.sha256(contents + repr(TARGETS).encode()).hexdigest()[:16]


@cache
def architecture():
    driver, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if status := driver.cuInit(0):
        raise RuntimeError(f"these tests need a GPU, and cuInit gave {status}")
    for part, attribute in [(major, 75), (minor, 76)]:
        driver.cuDeviceGetAttribute(ctypes.byref(part), attribute, 0)
    return f"sm_{major.value}{minor.value}"


@cache
def folder():
    path = CACHE / f"{architecture()}-{fingerprint()}"
    path.mkdir(exist_ok=True)
    return path


def compile_target(target):
    path = folder() / target
    if not path.exists():
        partial = f"{path}.{os.getpid()}"
        options = ["-std=c++17", "-O2", f"-arch={architecture()}", f"-I{STAGE}/include"]
        command = ["nvcc", *options, f"-L{STAGE}/lib", "-o", partial, *TARGETS[target].split()]
        done = subprocess.run(command, cwd=SOURCES, capture_output=True, text=True, timeout=300)
        if done.returncode:
            raise RuntimeError(f"{target} does not compile:\n{done.stdout}{done.stderr}")
        os.replace(partial, path)
    return path


@cache
def compilations():
    """A future of each target's path."""
    folder()
    pool = ThreadPoolExecutor(os.cpu_count())
    return {target: pool.submit(compile_target, target) for target in TARGETS}


def compiled(target):
    return compilations()[target].result()
