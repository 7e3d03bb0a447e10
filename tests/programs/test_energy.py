"""The energy of `stat`'s total, and its sums and changes in `report`."""

import csv
import json
import statistics
from datetime import datetime

from support import CUPTIE, WARPS, WORKLOAD, StatCase, kill, needs_gpu, needs_simulator, python

LONG = "gpu:0 fma32:1 sleep:2100"
TWO_GPUS = {"SIM_GPUS": "GH100,GH100"}


def seconds_of(time):
    return datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp()


class EnergyCase(StatCase):
    def energy(self, options, steps, **more):
        self.stat(options, steps, **more)
        return self.results["run"].get("energy")


@needs_gpu
class OnAGpu(EnergyCase):
    def test_ten_seconds_agree_with_nvidia_smi_within_five_percent(self):
        # power.draw lags, as it is the mean of the last second.
        fields = "--query-gpu=uuid,timestamp,power.draw.instant"
        smi = self.start_job(["nvidia-smi", fields, "--format=csv,noheader,nounits", "-lms", "50"])
        load = """
gpu.gpu_select(0)
gpu.gpu_fma32(1, 256, 100)
began = time.time()
while time.time() < began + 10:
    gpu.gpu_fma32(8192, 256, 20000)
    gpu.gpu_synchronize()
print(began, time.time())
"""
        energy = self.energy("", python(load))
        smi.terminate()
        began, ended = map(float, self.done.stdout.split())
        watts = statistics.mean(
            float(power)
            for uuid, time, power in csv.reader(smi.stdout, skipinitialspace=True)
            if uuid == energy["periods"][0]["gpu"]
            and began <= datetime.strptime(time, "%Y/%m/%d %H:%M:%S.%f").timestamp() <= ended
        )
        kill(smi)
        joules = watts * (ended - began)
        print(f"{energy['joules']:.0f} J and {energy['watts']:.1f} W", end=", ")
        print(f"and by nvidia-smi {joules:.0f} J and {watts:.1f} W")
        self.assertAlmostEqual(energy["watts"] / watts, 1, delta=0.05)
        self.assertAlmostEqual(energy["joules"] / joules, 1, delta=0.05)


@needs_simulator
class Simulated(EnergyCase):
    """The machine's first GPU draws 100 W, and its second 200 W."""

    def check(self, energy, watts, gpus=1):
        self.assertEqual(energy["gpus"], gpus)
        self.assertAlmostEqual(energy["watts"] / watts, 1, delta=0.05)
        self.assertAlmostEqual(energy["joules"], energy["watts"] * energy["seconds"])

    def printed(self, *arguments):
        return self.run_here([CUPTIE, "report", *arguments]).stdout

    def test_a_total_has_the_energy_of_the_gpu_that_the_program_chose(self):
        program = ["env", "CUDA_VISIBLE_DEVICES=1", WORKLOAD, *LONG.split()]
        energy = self.energy("", program, CUDA_VISIBLE_DEVICES="0", **TWO_GPUS)
        self.check(energy, 200)
        self.assertGreaterEqual(energy["seconds"], 2.1)
        self.assertEqual(self.notes, "")
        self.assertIn(f"The GPU used {energy['joules']:,.0f} J in ", self.printed("out.json"))
        self.assertIn(
            f"energy,,joules,J,,{energy['joules']:g}", self.printed("--format=csv", "out.json")
        )

    def test_multiplexed_totals_have_it_and_reruns_that_of_one_run(self):
        self.check(self.energy(f"-e {WARPS} --multiplex", LONG), 100)
        energy = self.energy(f"-e flops_fp32,{WARPS} --rerun", LONG)
        self.check(energy, 100)
        self.assertEqual(len(energy["periods"]), 1)

    def test_it_is_absent_where_it_would_mislead(self):
        for options, steps, variables in [
            ("", "gpu:0 fma32:1", {}),
            ("-e flops_fp32", LONG, {}),
            ("--per-kernel", LONG, {}),
            (f"-e {WARPS}", LONG, {"SIM_MIG": "3g.40gb"}),
            (f"-e {WARPS}", LONG, {"SIM_NO_NVML": "1"}),
            (f"-e {WARPS}", f"{LONG} sleep:500 fail:nvmlDeviceGetTotalEnergyConsumption", {}),
        ]:
            self.assertIsNone(self.energy(options, steps, **variables), (options, steps, variables))
            self.assertTrue(self.results["entries"][0]["values"])

    def test_the_time_in_which_profiling_is_off_is_left_out(self):
        on = "start fma32:1 sleep:2100 stop"
        steps = f"gpu:0 fma32:1 {on} fma32:1 sleep:300 {on} sleep:300"
        energy = self.energy("--from-start off", steps)
        self.check(energy, 100)
        first, second = energy["periods"]
        self.assertGreaterEqual(
            seconds_of(second["from"]["time"]) - seconds_of(first["to"]["time"]), 0.3
        )

    def test_a_program_that_switches_quickly_soon_stops_paying_for_readings(self):
        switches = """
gpu.gpu_select(0)
driver = ctypes.CDLL("libcuda.so.1")
for _ in range(50):
    driver.cuProfilerStart(), gpu.gpu_fma32(1, 256, 100), driver.cuProfilerStop()
print(driver.sim_calls(b"nvmlDeviceGetTotalEnergyConsumption"))
"""
        self.assertIsNone(self.energy("--from-start off", python(switches)))
        self.assertIn(int(self.done.stdout), range(2, 50))

    def test_ranks_count_a_shared_gpu_once_and_a_diff_compares_the_sums(self):
        def ranks(gpus, pattern):
            rank = (
                f"env PMI_SIZE=3 PMI_RANK=$rank CUDA_VISIBLE_DEVICES=$(({gpus})) {WORKLOAD} {LONG}"
            )
            script = f"for rank in 0 1 2; do {rank} & done; wait"
            self.cuptie(f"stat -e {WARPS} -o {pattern}", ["sh", "-c", script], **TWO_GPUS)

        ranks("0", "old.json")
        old = self.load("old.json")["run"]["energy"]
        self.check(old, 100)
        self.assertEqual(len(old["periods"]), 1)
        ranks("rank / 2", "new.%r.json")
        files = [f"new.{rank}.json" for rank in range(3)]
        own = [self.load(name)["run"]["energy"]["periods"][0] for name in files]
        first = max(it["to"]["joules"] for it in own[:2]) - min(
            it["from"]["joules"] for it in own[:2]
        )
        second = own[2]["to"]["joules"] - own[2]["from"]["joules"]
        new = self.report(*files)["energy"]
        self.assertEqual((new["joules"], new["gpus"]), (first + second, 2))

        rows = json.loads(self.printed("--diff", "--format=json", "old.json", "new.*.json"))
        [row] = [row for row in rows if row["scope"] == "energy" and row["metric"] == "joules"]
        self.assertEqual((row["old"], row["new"]), (old["joules"], new["joules"]))
        self.assertRegex(
            self.printed("--diff", "old.json", "new.*.json"), r"joules +J .* \+\d+\.\d%"
        )

        not_compared = r"joules +J +\S+ +-\n"
        self.assertRegex(self.printed("--diff", "old.json", "new.[01].json"), not_compared)
        last = self.load(files[2])
        for change in [{"has_ended": False}, {"energy": None}]:
            (self.folder / files[2]).write_text(json.dumps(last | {"run": last["run"] | change}))
            self.assertRegex(self.printed("--diff", "old.json", "new.*.json"), not_compared)
        self.assertIn("not metered: rank 2", self.printed(*files))
