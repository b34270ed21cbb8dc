"""Ten times the rows, very few shards and very many: time, and the peak memory of a worker."""

import os
import time
from pathlib import Path

from workbench import Workbench, clear_output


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
