"""Time gpucube beside its peers and print the ratios: python -m benchmarks.compare --help"""

import argparse
import json
import re
import statistics
import time
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from benchmarks.cases import CASES, Case
from benchmarks.kernels import kernel_times
from benchmarks.measure import Prepared

_SETTLE = 0.1  # seconds for a peer's idle threads to stop spinning


def compare(case: Case, rounds: int) -> dict[str, Any]:
    """After a warm-up, time all contenders in turn, and keep each one's median."""
    with closing(Prepared(case)) as prepared, warnings.catch_warnings(action="ignore"):
        calls, errors = {"gpucube": prepared.ours}, {"gpucube": prepared.error(prepared.ours())}
        missing = {}
        for name, call in prepared.peers().items():
            try:
                errors[name], calls[name] = prepared.error(call()), call
            except Exception as error:  # not installed, or it cannot take this input
                missing[name] = f"{type(error).__name__}: {error}"
        times: dict[str, list[float]] = {name: [] for name in calls}
        pools = ThreadpoolController()
        for _ in range(rounds):
            for name, call in calls.items():
                time.sleep(_SETTLE if len(calls) > 1 and case.backend == "numpy" else 0)
                times[name].append(prepared.seconds(call))
                if prepared.is_small and name != "gpucube":
                    with pools.limit(limits=1):
                        times[name][-1] = min(times[name][-1], prepared.seconds(call))
        kernels = kernel_times(prepared.ours) if case.backend == "cupy" else None
    factor = getattr(case.job, "peer_time_factor", 1)  # for peers that get a part of the pixels
    seconds = {
        name: statistics.median(values) * (1 if name == "gpucube" else factor)
        for name, values in times.items()
    }
    figures = {"seconds": seconds, "errors": errors, "missing_peers": missing, "kernels": kernels}
    return {"case": case.name, **figures}


def line(case: Case, result: dict[str, Any]) -> str:
    seconds, errors = result["seconds"], result["errors"]
    ours, met = seconds["gpucube"], None
    text = f"{case.name:<34} {ours * 1000:9.1f} ms (error {errors['gpucube']:.0e})"
    if peer := min((name for name in seconds if name != "gpucube"), key=seconds.get, default=None):
        ratio = seconds[peer] / ours
        text += (
            f"  {peer:>12} {seconds[peer] * 1000:9.1f} ms (error {errors[peer]:.0e}) {ratio:6.1f}x"
        )
        met = case.least_ratio and ratio >= case.least_ratio
    if case.most_seconds:
        met = ours <= case.most_seconds
    if met is not None:
        target = f"{case.most_seconds * 1000:g} ms" if case.most_seconds else f"{case.least_ratio}x"
        text += f"  target {target}: {'met' if met else 'MISSED'}"
    text += f"\n    {result['kernels']}" if result["kernels"] else ""
    return text + "".join(
        f"\n    no {name}: {why}" for name, why in result["missing_peers"].items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time gpucube beside its peers.")
    parser.add_argument("pattern", nargs="?", help="cases to run; default: those with a target")
    parser.add_argument("--all", action="store_true", help="run every case of the backend")
    parser.add_argument("--backend", choices=["numpy", "cupy"], default="numpy")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", type=int, help="shrink the scenes to this many pixels a side")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, results = parser.parse_args(), []
    for case in CASES:
        if options.side:
            case = replace(case, workload=replace(case.workload, side=options.side))
        chosen = re.search(options.pattern, case.name) if options.pattern else case.has_target
        if case.backend == options.backend and case.workload.available and (chosen or options.all):
            results.append(compare(case, options.rounds))
            print(line(case, results[-1]), flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
