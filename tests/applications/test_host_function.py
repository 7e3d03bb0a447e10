"""programs/host_function.cu: PAPI_read where waiting for the GPU would never end"""

from case import Case, under
from modes import WARPS, Mode
from program import Program

ROUNDS, WARPS_A_ROUND = 10, 800


class HostFunction(Case):
    program = Program("host_function", time_limit=10)

    @under(Mode("PAPI").with_variables(EVENT=f"cuda:::{WARPS}"))
    def test_reads_have_the_work_before_them(self, run):
        self.expect_equal("right reads", run.figures.get("right_reads"), ROUNDS)
        self.expect_equal("warps at the stop", run.figures.get("count"), ROUNDS * WARPS_A_ROUND)
