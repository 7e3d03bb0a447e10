"""Runs the benchmark's programs, and sets their measurements beside targets."""

import math
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

Samples = dict[str, list[float]]


@dataclass
class Row:
    """One line of the report. `samples` maps each contender to its measurements."""

    title: str
    unit: str
    samples: Samples
    outcome: str
    target: str
    is_met: bool


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def percentile_99(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


def faster(title: str, unit: str, samples: Samples, times: float, peer: str = "stock") -> Row:
    ratio = statistics.median(samples[peer]) / statistics.median(samples["cuptie"])
    return Row(title, unit, samples, f"{peer} / {ratio:.1f}", f"{peer} / {times}", ratio >= times)


def reported(title: str, unit: str, samples: Samples) -> Row:
    """A figure with no target."""
    ours = statistics.median(samples["cuptie"])
    stock = samples.get("stock")
    outcome = f"stock / {statistics.median(stock) / ours:.1f}" if stock else figure(ours)
    return Row(title, unit, samples, outcome, "", is_met=True)


def within(title: str, samples: Samples, baseline: list[float], of: str, percent: float) -> Row:
    excess = 100 * (statistics.median(samples["cuptie"]) / statistics.median(baseline) - 1)
    return Row(title, "ms", samples, f"{of} {excess:+.1f}%", f"{of} +{percent}%", excess <= percent)


def below(title: str, unit: str, values: float | list[float], limit: float) -> Row:
    samples = values if isinstance(values, list) else [values]
    median = statistics.median(samples)
    return Row(title, unit, {"cuptie": samples}, figure(median), f"under {limit}", median < limit)


def output(command: list[Path | str], **variables: str) -> str:
    environment = os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def samples_of(command: list[Path | str], **variables: str) -> Samples:
    return samples_in(output(command, **variables))


def samples_in(text: str) -> Samples:
    samples: Samples = defaultdict(list)
    for name, number in re.findall(r"^(\w+) (-?[\d.]+)$", text, re.MULTILINE):
        samples[name].append(float(number))
    return samples
