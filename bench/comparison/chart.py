"""Draws the share that each launcher gave against the one asked for, as SVG."""

import itertools
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from .errors import Refusal
from .report import FORMAT

# There is no background. These have a contrast of 3 or more with white and with near-black.
INK = "#787f88"
COLOURS = ["#2f81f7", "#d9660b", "#1f9d6b", "#b85fd1", "#e5484d", "#9a8a00"]
# Shapes of different sizes, so that series differ without colour and show where they coincide.
MARKERS = [
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "M-5-5h10v10h-10z",
    "M0-8l7 12h-14z",
    "M0-8l8 8l-8 8l-8-8z",
    "M0 8l7-12h-14z",
]
TITLES = {"long": "Kernels of 1 ms", "short": "Kernels of 25 µs", "graph": "Graph replay"}
SIDE, GAP, LEFT, TOP, LINE = 230, 42, 62, 36, 22

Row = dict[str, Any]


def text(x: float, y: float, words: object, more: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {more}>{escape(str(words))}</text>'


def line(points: list[tuple[float, float]], colour: str, more: str) -> str:
    written = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{written}" fill="none" stroke="{colour}" {more}/>'


def marker(x: float, y: float, series: int, filled: bool = True) -> str:
    colour, shape = COLOURS[series % len(COLOURS)], MARKERS[series % len(MARKERS)]
    paint = f'fill="{colour if filled else "none"}" stroke="{colour}" stroke-width="1.5"'
    return f'<path transform="translate({x:.1f} {y:.1f})" d="{shape}" {paint}/>'


def panel(left: float, title: str, rows: list[Row], names: list[str], highest: float) -> Iterator[str]:
    def place(asked: float, received: float) -> tuple[float, float]:
        return left + SIDE * asked / 100, TOP + SIDE * (1 - received / highest)

    yield text(left + SIDE / 2, TOP - 16, title, 'text-anchor="middle" font-weight="bold"')
    yield text(left + SIDE / 2, TOP + SIDE + 38, "asked, % of the GPU")
    for tick in range(0, 101, 25):
        for ends in ([place(0, tick), place(100, tick)], [place(tick, 0), place(tick, highest)]):
            yield line(ends, INK, f'stroke-opacity="{0.25 if tick else 1}"')
        yield text(left - 7, place(0, tick)[1] + 4, tick, 'text-anchor="end"')
        yield text(place(tick, 0)[0], TOP + SIDE + 18, tick)
    yield line([place(0, 0), place(100, 100)], INK, 'stroke-dasharray="5 4"')

    # The smallest markers go on top.
    for series, name in reversed(list(enumerate(names))):
        cells = [(row["asked"], row["cells"].get(name, {})) for row in rows]
        # A cell without a figure breaks the line.
        for has_figures, run in itertools.groupby(cells, lambda each: "percent" in each[1]):
            if has_figures:
                points = [(place(asked, cell["percent"]), cell["steady"]) for asked, cell in run]
                yield line([point for point, _ in points], COLOURS[series % len(COLOURS)], 'stroke-width="2"')
                yield from (marker(x, y, series, steady) for (x, y), steady in points)


def legend_of(name: str, rows: list[Row]) -> str:
    statuses = [row["cells"].get(name, {}).get("status", "skipped") for row in rows]
    lacking = [f"{statuses.count(status)} {status}" for status in sorted(set(statuses) - {"ok"})]
    return name + (f" (of {len(rows)} runs, {', '.join(lacking)})" if lacking else "")


def draw(results: dict[str, Any]) -> str:
    rows = [row for row in results["sections"].get("ceilings", {}).get("rows", []) if "asked" in row]
    figures = [cell["percent"] for row in rows for cell in row["cells"].values() if "percent" in cell]
    if not figures:
        raise Refusal("the results have no figure of the section 'ceilings'")
    # Those without a ceiling, as the bare driver, have no line.
    names = [
        name for name in results["launchers"] if rows[0]["cells"].get(name, {}).get("status") != "unsupported"
    ]
    loads = list(dict.fromkeys(row["load"] for row in rows))

    parts = [
        text(-TOP - SIDE / 2, 18, "received, % of full speed", 'text-anchor="middle" transform="rotate(-90)"')
    ]
    for column, load in enumerate(loads):
        own = sorted((row for row in rows if row["load"] == load), key=lambda row: row["asked"])
        parts += panel(LEFT + column * (SIDE + GAP), TITLES[load], own, names, max(100, *figures))

    y = TOP + SIDE + 48
    for series, name in enumerate(names):
        y += LINE
        parts += [marker(LEFT + 8, y - 4, series), text(LEFT + 24, y, legend_of(name, rows), "")]
    machine, seconds = results["machine"], results["method"]["seconds"]
    gpu = "Simulated GPU" if machine["simulated"] else f"{machine['gpu']}, driver {machine['driver']}"
    for note in (
        "Dashed: exactly as asked. Hollow: not steady.",
        f"{gpu}; seconds {seconds / 2:g} to {seconds:g}.",
    ):
        y += LINE
        parts.append(text(LEFT, y, note, 'font-size="12"'))

    width, height = max(LEFT + len(loads) * (SIDE + GAP) - GAP // 2, 460), y + LINE // 2
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    title = "<title>The share received against the share asked for</title>"
    return "\n".join([start, title, *parts, "</svg>\n"])


def chart_of(path: Path) -> str:
    try:
        results = json.loads(path.read_bytes())
        if results["format"] != FORMAT:
            raise ValueError
        return draw(results)
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Refusal(f"{path} does not hold results in the format '{FORMAT}'") from None
