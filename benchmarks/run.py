"""Time shardmill beside the same job done by hand. Run it with nothing else running."""

import argparse
import importlib

import commands
import data_source
import frames
import ids
import json_formats
import lists
import nulls
import ranking
import scale
import text_formats
import typed_formats
import upkeep
import writing
from timing import race, show
from workbench import Workbench, clear_output, output_megabytes

_TOPICS = [
    frames,
    data_source,
    json_formats,
    text_formats,
    typed_formats,
    nulls,
    lists,
    ranking,
    ids,
    upkeep,
]
HEADLINES = [*writing.HEADLINES, frames.scanned_frame, frames.filtered_frame]
_CASES = [*HEADLINES, *writing.OTHERS, *(case for topic in _TOPICS for case in topic.CASES)]
WRITING = {case.__name__: case for case in _CASES}
SUITES = {
    "scale": scale.main,
    "ranking_scale": lambda bench: scale.of_ranking(Workbench(bench.rows // 3)),
    "ranking_check": lambda _: ranking.check(Workbench(CHECKED_ROWS)),
    "commands": commands.main,
    "reading": lambda bench: importlib.import_module("reading").main(bench.rows),
    "statistics": lambda bench: importlib.import_module("statistics_cost").main(bench.rows),
    "opening": lambda _: importlib.import_module("opening").main(),
}
WARMING_ROWS, CHECKED_ROWS = 60_000, 20_000
GROUPS = {"all": [*WRITING, *SUITES], "ranking": [case.__name__ for case in ranking.CASES]}


def time_writing(name: str, bench: Workbench, rounds: int) -> None:
    case, sizes = WRITING[name], {}
    if case not in (writing.process, writing.small_process):
        race(case(Workbench(WARMING_ROWS)), 1, after=lambda _: clear_output())
        bench.spark.catalog.clearCache()

    def note_size(runner: str) -> None:
        sizes[runner] = output_megabytes()
        clear_output()

    runners = case(bench if case in HEADLINES else Workbench(bench.rows // 3))
    seconds = race(runners, rounds, after=note_size)
    show(name, {f"{r} ({sizes[r]:,.0f} MB)": time for r, time in seconds.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of: {' '.join(GROUPS | WRITING | SUITES)}")
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--rounds", type=int, default=1, help="the median is shown")
    arguments = parser.parse_args()
    names = arguments.cases or [case.__name__ for case in HEADLINES]
    bench = Workbench(arguments.rows)
    clear_output()
    for name in (name for given in names for name in GROUPS.get(given, [given])):
        if name in SUITES:
            SUITES[name](bench)
        else:
            time_writing(name, bench, arguments.rounds)


if __name__ == "__main__":
    main()
