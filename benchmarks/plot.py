"""Draw what run.py printed: python benchmarks/plot.py < results.txt > docs/performance.svg"""

import re
import sys

LINE = re.compile(r"(\S+) +(.+?) \(.*?([\d.]+) s +([\d.]+)x")
LEFT, WIDTH, ROW = 290, 380, 20
COLOURS = {"tuned Spark": "#9aa3ad", "local": "#1f9d6b", "shardmill ingest": "#1f9d6b"}
COLOURS |= {"shardmill.build": "#1f9d6b", "connector": "#e0912f"}


def main() -> None:
    bars = [match.groups() for line in sys.stdin if (match := LINE.match(line))]
    longest, shapes, y, previous = max(float(bar[2]) for bar in bars), [], 0, None
    for case, runner, seconds, ratio in bars:
        y += ROW + (10 if case != previous else 0)
        length, colour = float(seconds) / longest * WIDTH, COLOURS.get(runner, "#2f6fe0")
        shapes += [
            f'<text x="12" y="{y}" font-weight="bold">{case if case != previous else ""}</text>',
            f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{runner}</text>',
            f'<rect x="{LEFT}" y="{y - 13}" width="{length:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{LEFT + length + 6:.0f}" y="{y}">{float(seconds):.1f} s, {ratio}x</text>',
        ]
        previous = case
    size = f'width="{LEFT + WIDTH + 100}" height="{y + ROW}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 13px sans-serif">')
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
