"""Lays out the stacked bar charts of the monitoring page."""

from dataclasses import dataclass
from datetime import datetime, timedelta


@dataclass(frozen=True)
class BarSegment:
    """One series' part of a bar. `top` is `count` plus the counts of the segments below it."""

    series_index: int
    count: int
    top: int


@dataclass(frozen=True)
class Bar:
    """The counts of the interval that begins at `since`."""

    since: datetime
    segments: list[BarSegment]
    total: int


@dataclass(frozen=True)
class StackedChart:
    """A chart's bars, the top of its axis, and the total of each series."""

    bars: list[Bar]
    axis_max: int
    totals: dict[str, int]


def _build_bar(since: datetime, counts: tuple[int, ...]) -> Bar:
    segments = []
    top = 0
    for series_index, count in enumerate(counts):
        top += count
        if count:
            segments.append(BarSegment(series_index, count, top))
    return Bar(since, segments, top)


def build_stacked_chart(
    series: dict[str, list[int]], since: datetime, interval: timedelta
) -> StackedChart:
    """Lay out `series`, each of which has a count for every `interval` from `since`."""
    bars = [
        _build_bar(since + index * interval, counts)
        for index, counts in enumerate(zip(*series.values(), strict=True))
    ]
    max_total = max((bar.total for bar in bars), default=1)
    return StackedChart(
        bars=bars,
        # Round up to an even number, so that the middle grid line has an integer label.
        axis_max=max_total + max_total % 2,
        totals={name: sum(counts) for name, counts in series.items()},
    )
