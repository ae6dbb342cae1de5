"""Plots as inline SVG. Their colours come from the page's style sheet, so they follow its theme."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from consumers.backtest.intervals import Estimate

_WIDTH, _HEIGHT = 520, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 22, 10, 42
_ROW, _LABEL_WIDTH, _LABEL_CHARS = 28, 190, 28


class Series(NamedTuple):
    name: str
    tone: str
    """Classes of the style sheet."""
    points: list[tuple[float, Estimate]]


class _Axis:
    """Maps values to pixels, over a range that ends on round numbers."""

    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        low, *_, high = sorted([*values] * 2)
        if high - low < 1e-9:
            low, high = low - 0.05, high + 0.05
        unit = 10 ** math.floor(math.log10((high - low) / 6))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 6.001 >= high - low)
        self.ticks = [step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
        self._start, self._end = start, end

    def __call__(self, value: float) -> str:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return f"{self._start + share * (self._end - self._start):.1f}"


def line_plot(series: Sequence[Series], x_title: str, y_title: str, *, diagonal: bool = False) -> str:
    """Draw lines and a legend. With `diagonal`, both axes are alike, and each point shows its interval."""
    xs = [0.0, *(x for line in series for x, _ in line.points)]
    ys = [y for line in series for _, estimate in line.points for y in _ends(estimate)]
    bottom = _HEIGHT - _BOTTOM
    x, y = _Axis(xs + ys if diagonal else xs, _LEFT, _WIDTH - _RIGHT), _Axis(xs + ys if diagonal else ys, bottom, _TOP)
    parts = [_x_axis(x, bottom, x_title)]
    for tick in y.ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick)}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 7}" y="{y(tick)}" dy="4" text-anchor="end">{_short(tick)}</text>')
    parts.append(f'<text transform="translate(11 {bottom / 2}) rotate(-90)" text-anchor="middle">{y_title}</text>')
    if diagonal:
        parts.append(f'<path class="guide" d="M{_LEFT} {bottom}L{_WIDTH - _RIGHT} {_TOP}"/>')
    for name, tone, points in reversed(series):
        path = " ".join(f"{x(at)},{y(estimate.value)}" for at, estimate in points)
        parts.append(f'<g class="{tone}"><title>{escape(name)}</title><polyline points="{path}"/>')
        for at, estimate in points if diagonal or len(points) == 1 else ():
            low, high = _ends(estimate)
            parts.append(
                f'<path d="M{x(at)} {y(low)}V{y(high)}"/><circle cx="{x(at)}" cy="{y(estimate.value)}" r="3"/>'
            )
        parts.append("</g>")
    legend = "".join(f'<li class="{line.tone}">{escape(line.name)}</li>' for line in series)
    return f'{_svg(parts, _HEIGHT, f"{y_title} by {x_title}")}<ul class="legend">{legend}</ul>'


def interval_plot(rows: Sequence[tuple[str, str, Estimate]], title: str) -> str:
    """Draw each name, in its tone, with its estimate and interval."""
    bottom = _TOP + _ROW * len(rows)
    x = _Axis([end for *_, estimate in rows for end in _ends(estimate)], _LABEL_WIDTH + 12, _WIDTH - _RIGHT)
    parts = [_x_axis(x, bottom, title)]
    for number, (name, tone, estimate) in enumerate(rows):
        at, (low, high) = _TOP + _ROW * (number + 0.5), _ends(estimate)
        label = name if len(name) <= _LABEL_CHARS else f"{name[: _LABEL_CHARS - 12]}…{name[-11:]}"
        parts.append(
            f'<g class="{tone}"><title>{escape(name)}: {estimate.value:.4f}</title>'
            f'<text class="name" x="{_LABEL_WIDTH}" y="{at}" dy="4" text-anchor="end">{escape(label)}</text>'
            f'<path d="M{x(low)} {at}H{x(high)}"/><circle cx="{x(estimate.value)}" cy="{at}" r="3.5"/></g>'
        )
    return _svg(parts, bottom + _BOTTOM, title)


def _ends(estimate: Estimate) -> tuple[float, float]:
    if estimate.low is None or estimate.high is None:
        return estimate.value, estimate.value
    return estimate.low, estimate.high


def _x_axis(x: _Axis, bottom: float, title: str) -> str:
    marks = "".join(
        f'<path class="grid" d="M{x(tick)} {_TOP}V{bottom}"/>'
        f'<text x="{x(tick)}" y="{bottom + 17}" text-anchor="middle">{_short(tick)}</text>'
        for tick in x.ticks
    )
    middle = x((x.ticks[0] + x.ticks[-1]) / 2)
    return f'{marks}<text x="{middle}" y="{bottom + 37}" text-anchor="middle">{title}</text>'


def _short(value: float) -> str:
    """Write a tick's value.

    >>> _short(0.30000000000000004), _short(2_500), _short(4e6)
    ('0.3', '2.5k', '4M')
    """
    size, suffix = (1e6, "M") if abs(value) >= 1e6 else (1e3, "k") if abs(value) >= 1e3 else (1, "")
    return f"{value / size:g}{suffix}"


def _svg(parts: list[str], height: float, label: str) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
