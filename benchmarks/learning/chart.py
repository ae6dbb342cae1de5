"""Line charts as plain SVG."""

import math
from html import escape

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # safe for colour blindness
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 560, 40, 290


def line_chart(lines: dict[str, list[tuple[float, float]]], *, title: str, x_title: str) -> str:
    xs, ys = (_ticks([point[axis] for line in lines.values() for point in line]) for axis in (0, 1))

    def across(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (x - xs[0]) / (xs[-1] - xs[0]), 1)

    def down(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y - ys[0]) / (ys[-1] - ys[0]), 1)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 340" font-family="sans-serif" font-size="12">',
        f"<title>{escape(title)}</title>",
        '<rect width="860" height="340" fill="white"/>',
        f'<text x="{_LEFT}" y="22" font-size="14" font-weight="bold">{escape(title)}</text>',
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="328" text-anchor="middle">{escape(x_title)}</text>',
    ]
    for y in ys:
        parts.append(f'<path d="M{_LEFT} {down(y)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{down(y) + 4}" text-anchor="end">{y:,.7g}</text>')
    parts += [f'<text x="{across(x)}" y="{_BOTTOM + 18}" text-anchor="middle">{x:,.7g}</text>' for x in xs]
    for number, (label, line) in enumerate(lines.items()):
        stroke = f'fill="none" stroke="{_COLOURS[number % len(_COLOURS)]}" stroke-width="2"'
        points = " ".join(f"{across(x)},{down(y)}" for x, y in line)
        height = _TOP + 20 * number
        parts.append(f'<polyline points="{points}" {stroke}/>')
        parts.append(f'<path d="M{_RIGHT + 16} {height}h18" {stroke}/>')
        parts.append(f'<text x="{_RIGHT + 40}" y="{height + 4}">{escape(label)}</text>')
    return "\n".join([*parts, "</svg>", ""])


def _ticks(values: list[float]) -> list[float]:
    """Return round numbers that span the values."""
    low, high = min(values), max(values)
    rough = (high - low or 1) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [tick * step for tick in range(first, max(math.ceil(high / step), first + 1) + 1)]
