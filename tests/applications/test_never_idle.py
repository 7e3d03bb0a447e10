"""programs/never_idle.cu, which prints whether it stalled and adds up the warps that it launches

Modes that wait for the GPU at each kernel or range would stall it by design.
"""

from case import Case, under
from launches import warps
from modes import PAPI, STAT, TRACE, TRACKS
from program import Program

CASES = ("values", "kernels", "host_functions", "resident", "long_kernels")
FIRST_WARPS = 1000


def never_idle(seconds, *cases):
    return Program(f"never_idle {seconds} {' '.join(cases)}", time_limit=35, needs_quiet=True)


class NeverIdle(Case):
    def expect_no_launch_is_held(self, run):
        for case in self.program.line.split()[2:]:
            longest = 1e3 * run.figures[f"longest launch of {case}"]
            self.expect_between(f"ms of the longest launch, {case}", longest, 0, 30)


class PastACheckpoint:
    """Three seconds, in which a checkpoint comes due."""

    @under(STAT)
    def test_stat(self, run):
        self.expect_no_launch_is_held(run)
        self.expect_equal("warps", run.value("", "warps"), run.figures["warps"])


class BehindValues(PastACheckpoint, NeverIdle):
    program = never_idle(3, "values")


class BehindKernels(PastACheckpoint, NeverIdle):
    program = never_idle(3, "kernels")


class BehindHostFunctions(PastACheckpoint, NeverIdle):
    program = never_idle(3, "host_functions")


class BesideAResidentKernel(PastACheckpoint, NeverIdle):
    program = never_idle(3, "resident")


class BesideLongKernels(PastACheckpoint, NeverIdle):
    program = never_idle(3, "long_kernels")


class PastARelease(NeverIdle):
    """Each case begins at a stop, and goes on when the counters are due to be released."""

    program = never_idle(0.7, *CASES)

    @under(PAPI)
    def test_papi(self, run):
        self.expect_no_failed_call(run)
        self.expect_no_launch_is_held(run)
        self.expect_equal("warps", run.papi_value("first"), len(CASES) * FIRST_WARPS)


class Traced(NeverIdle):
    program = never_idle(0.3, *CASES)

    @under(TRACE)
    def test_trace(self, run):
        self.expect_equal("traced warps", warps(run.traced_kernels()), run.figures["warps"])

    @under(TRACKS)
    def test_trace_with_counters(self, run):
        self.expect_equal("traced warps", warps(run.traced_kernels()), run.figures["warps"])
        self.expect_track(run, run.figures["warps"])
