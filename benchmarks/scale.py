"""Ten times the rows, few shards and many, one hot key: time, and a worker's peak memory."""

import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import ranking
from workbench import FOLDER, OUT, Workbench, clear_output

# The local engine's workers are threads, so it needs a process of its own to show their memory.
_LOCAL_BUILD = """
import sys, time, shardmill
start = time.perf_counter()
shardmill.build(*sys.argv[1:])
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def peak_worker_megabytes() -> float:
    """Of the Python workers below this process, since this was last called. Linux only."""
    family, peaks = [os.getpid()], [0]
    for pid in family:
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            family += map(int, children.read_text().split())
        if b"spark.daemon" in Path(f"/proc/{pid}/cmdline").read_bytes():
            status = Path(f"/proc/{pid}/status").read_text()
            peaks.append(int(status.partition("VmHWM:")[2].split()[0]))
            Path(f"/proc/{pid}/clear_refs").write_text("5")
    return max(peaks) / 1000


def main(bench: Workbench) -> None:
    once = Path(bench.click_files(".parquet"))
    tenfold = once.with_name(f"tenfold-{once.name}")
    tenfold.mkdir(exist_ok=True)
    for link, file in {
        tenfold / f"{n}-{f.name}": f for n in range(10) for f in once.glob("0*")
    }.items():
        if not link.exists():
            link.hardlink_to(file)
    jobs = [(once, 1, "auto"), (once, 1, "auto"), (once, 1, 1), (once, 1, 10_000)]
    for folder, times, shards in [*jobs, (tenfold, 10, "auto"), (tenfold, 10, 2)]:
        clear_output()
        os.sync()
        peak_worker_megabytes()
        start = time.perf_counter()
        bench.ours(str(folder), output={"shards": shards})()
        seconds, peak = time.perf_counter() - start, peak_worker_megabytes()
        os.sync()  # A small job ends while its shards are still in memory; a large one cannot.
        times_taken = f"{seconds:.1f} s, {time.perf_counter() - start:.1f} s until on disk"
        print(
            f"scale: {times * bench.rows:,} rows, shards {shards}: {times_taken}, {peak:.0f} MB",
            flush=True,
        )
    clear_output()


def of_ranking(bench: Workbench) -> None:
    """The first day of the ranking example, also where one user has a fifth of the events."""
    day, file = ranking.GENERATOR["FIRST_DAY"], FOLDER / "ranking.yaml"
    warming = ranking.example_keys(ranking.write_logs(10_000, 1))
    bench.ours(day=day, **warming)()
    for hot, rows in product([0, 0.2], [bench.rows, 10 * bench.rows]):
        keys = ranking.example_keys(ranking.write_logs(rows, 1, hot))
        file.write_text(json.dumps(keys | {"output": {"path": str(OUT), "writer": "native"}}))
        clear_output()
        os.sync()
        printed = subprocess.check_output([sys.executable, "-c", _LOCAL_BUILD, file, str(day)])
        local, kilobytes = map(float, printed.split())
        clear_output()
        peak_worker_megabytes()
        start = time.perf_counter()
        bench.ours(day=day, **keys)()
        seconds, peak = time.perf_counter() - start, peak_worker_megabytes()
        print(
            f"ranking_scale: {rows:,} rows, {hot:.0%} of one user: local {local:.1f} s, "
            f"{kilobytes / 1000:.0f} MB for {os.process_cpu_count()} workers; "
            f"on Spark {seconds:.1f} s, {peak:.0f} MB a worker",
            flush=True,
        )
    clear_output()
