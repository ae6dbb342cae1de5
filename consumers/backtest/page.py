"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files

from consumers.backtest.intervals import Estimate
from consumers.backtest.plots import Series, interval_plot, line_plot
from consumers.backtest.report import CalibrationBin, Report
from consumers.backtest.tables import MARKS, Cell, Table, headline, rankings, tables

_TONES = 8
_MIN_BIN_ITEMS = 30
_VERDICTS = {1: ' class="better"', 0: "", -1: ' class="worse"'}


def render_page(report: Report) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    figures = "".join(
        f"<section><h2>{title}</h2>{plot}<p>{caption}</p></section>" for title, plot, caption in _figures(report)
    )
    notes = "".join(f"<li>{escape(note)}</li>" for note in report.notes)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Backtest of {escape(report.source)}</title><style>{style}</style></head>
<body><header><h1>Backtest of {escape(report.source)}</h1><p>{headline(report)} Seed {report.seed}.</p></header>
<main><ul class="notes">{notes}</ul><div class="figures">{figures}</div>
{"".join(map(_table, [*tables(report), _settings(report)]))}</main></body></html>
"""


def _figures(report: Report) -> Iterator[tuple[str, str, str]]:
    named = rankings(report)
    tones, number = {}, -1
    for name, ranking in named:
        second = any(ranking is run.long_term for run in report.runs)  # it keeps its config's colour
        number += not second
        tones[name] = f"tone{number % _TONES}" + " dashed" * second
    if rows := [(name, tones[name], auc) for name, ranking in named if (auc := ranking.measures["auc"])]:
        caption = "The chance that a clicked item outranks an unclicked one in the same slate. Chance gives 0.5."
        yield "Ranking quality", interval_plot(rows, "AUC"), caption
    segments = [
        (f"{run.name}: {kind}", tones[run.name], auc)
        for kind in report.runs[0].click_model.segments
        for run in report.runs
        if kind in run.click_model.segments and (auc := run.click_model.segments[kind].measures["auc"])
    ]
    if segments:
        yield "Kinds of user", interval_plot(segments, "AUC"), "Split by the slates that each user had seen before."
    if rows:
        curves = [Series(name, tones[name], [(x, Estimate(y)) for x, y in ranking.curve]) for name, ranking in named]
        caption = "Each slate is judged before it is learned from, so the curves start cold."
        yield "Learning", line_plot(curves, "slates judged", "AUC"), caption
    lines = [Series(run.name, tones[run.name], points) for run in report.runs if (points := _points(run.calibration))]
    if lines:
        caption = f"On the dashed line, chances come true. Bins of under {_MIN_BIN_ITEMS} items are left out."
        yield "Calibration", line_plot(lines, "predicted chance", "share clicked", diagonal=True), caption
    rows = [(run.name, tones[run.name], value) for run in report.runs if (value := run.policy_value.measures["snips"])]
    if rows and (logged := report.runs[0].policy_value.measures["logged"]):
        plot = interval_plot([*rows, ("as logged", "", logged)], "reward per slate")
        yield "Had the config served", plot, "SNIPS, on the slates with propensities. It is immediate reward only."


def _points(bins: list[CalibrationBin]) -> list[tuple[float, Estimate]]:
    def within(share: float | None) -> float | None:
        return None if share is None else min(max(share, 0.0), 1.0)

    return [
        (bin.predicted, Estimate(bin.observed.value, within(bin.observed.low), within(bin.observed.high)))
        for bin in bins
        if bin.items >= _MIN_BIN_ITEMS
    ]


def _settings(report: Report) -> Table:
    keys = sorted({key for run in report.runs for key in run.settings})
    rows = [[Cell(key), *(Cell(str(run.settings.get(key, "default"))) for run in report.runs)] for key in keys]
    return Table("Settings", ["", *(run.name for run in report.runs)], rows, ["The rest keep their defaults."])


def _table(table: Table) -> str:
    header = "".join(f'<th scope="col">{escape(title)}</th>' for title in table.header)
    rows = "".join(
        f'<tr><th scope="row">{escape(name.text)}</th>{"".join(map(_cell, cells))}</tr>' for name, *cells in table.rows
    )
    grid = f'<div class="scroll"><table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></div>'
    notes = "".join(f"<p>{escape(note)}</p>" for note in table.notes)
    return f"<section><h2>{escape(table.title)}</h2>{grid if rows else ''}{notes}</section>"


def _cell(cell: Cell) -> str:
    return f"<td{_VERDICTS[cell.verdict]}>{escape(cell.text)} <small>{cell.margin}</small>{MARKS[cell.verdict]}</td>"
