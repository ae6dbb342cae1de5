"""Lays a report out as tables of text, for the terminal and the page alike."""

from collections.abc import Iterator
from typing import NamedTuple

from consumers.backtest.intervals import Estimate
from consumers.backtest.report import Ranking, Report
from consumers.backtest.tally import HEAVY_FROM, LIGHT_FROM, SEGMENTS

TITLES = {
    "auc": "AUC",
    "mrr": "MRR",
    "ndcg": "nDCG",
    "precision_at_5": "P@5",
    "log_loss": "Log loss",
    "predicted_over_observed": "Pred/real",
    "ils": "ILS",
}
MARKS = {1: " ▲", 0: "", -1: " ▼"}
_BETTER = {"auc": 1, "mrr": 1, "ndcg": 1, "precision_at_5": 1, "log_loss": -1}


class Cell(NamedTuple):
    text: str
    margin: str = ""
    verdict: int = 0
    """1 for a difference that is clearly for the better, and -1 for one clearly for the worse."""


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str]


def rankings(report: Report) -> list[tuple[str, Ranking]]:
    """Return every ranking with its label: the configs', then the baselines."""
    named = []
    for run in report.runs:
        named.append((run.name, run.click_model))
        if run.long_term:
            named.append((f"{run.name}, long-term order", run.long_term))
    return named + [(baseline.name, baseline) for baseline in report.baselines]


def headline(report: Report) -> str:
    period = f", from {report.first[:19]}Z to {report.last[:19]}Z" if report.first and report.last else ""
    return f"{report.runs[0].slates:,} slates judged{period}. ± is a 95% interval by user."


def tables(report: Report) -> Iterator[Table]:
    if report.runs[0].slates:
        yield _quality(report)
        yield _differences(report)
        yield _segments(report)
        yield _policy_value(report)
        yield _returns(report)
    yield _events(report)


def _figure(estimate: Estimate | None, *, better: int | None = None) -> Cell:
    """Give `better` for a difference: the sign that is good news, or 0 where neither is."""
    if estimate is None:
        return Cell("–")
    digits = 4 if abs(estimate.value) < (0.05 if better is None else 1) else 3 if abs(estimate.value) < 100 else 0
    text = f"{estimate.value:{'' if better is None else '+'},.{digits}f}"
    if estimate.low is None or estimate.high is None:
        return Cell(text)
    reach = estimate.high - estimate.value
    clear = (estimate.low > 1e-9) - (estimate.high < -1e-9)
    return Cell(text, f"±{reach:,.{digits}f}", clear * (better or 0))


def _quality(report: Report) -> Table:
    rows = [[Cell(name), *(_figure(r.measures[key]) for key in TITLES)] for name, r in rankings(report)]
    return Table("Ranking the items shown", ["", *TITLES.values()], rows, [])


def _differences(report: Report) -> Table:
    rows = [
        [Cell(name), *(_figure(ranking.difference[key], better=sign) for key, sign in _BETTER.items())]
        for name, ranking in rankings(report)
        if ranking.difference
    ]
    header = ["", *(TITLES[key] for key in _BETTER)]
    return Table(
        f"Difference from {report.runs[0].name}", header, rows, ["Paired by user. ▲ is clearly better, ▼ worse."]
    )


def _segments(report: Report) -> Table:
    first = report.runs[0].click_model.segments
    present = [name for name in SEGMENTS if name in first]
    rows = [[Cell("slates"), *(Cell(f"{first[name].slates:,}") for name in present)]]
    for label, ranking in rankings(report):
        found = [ranking.segments.get(name) for name in present]
        rows.append([Cell(label), *(_figure(segment.measures["auc"] if segment else None) for segment in found)])
    note = f"A user is new for their first {LIGHT_FROM} slates, and heavy after {HEAVY_FROM}."
    return Table("AUC by kind of user", ["", *map(str.capitalize, present)], rows, [note])


def _policy_value(report: Report) -> Table:
    header = ["", "Slates", "Effective", "Logged", "IPS", "SNIPS", "Over logged"]
    header += [f"Over {report.runs[0].name}"] if len(report.runs) > 1 else []
    rows, refusals = [], []
    for run in report.runs:
        value = run.policy_value
        if value.slates:
            counts = Cell(f"{value.slates:,}"), Cell(f"{int(value.effective_sample):,}")
            figures = [_figure(value.measures[key]) for key in ("logged", "ips", "snips")]
            gains = [_figure(gain, better=1) for gain in (value.over_logged, value.difference)]
            rows.append([Cell(run.name), *counts, *figures, *gains][: len(header)])
        if value.refusal:
            refusals.append(f"No estimate{f' for {run.name}' if value.slates else ''}: {value.refusal}.")
    notes = ["On the slates with propensities. Effective is the effective sample size, in slots."] if rows else []
    return Table("Reward per slate, had the config served", header, rows, notes + list(dict.fromkeys(refusals)))


def _returns(report: Report) -> Table:
    rows = [
        [Cell(run.name), Cell(f"{run.returns.visits:,}"), *map(_figure, [run.returns.rate, *run.returns.auc.values()])]
        for run in report.runs
        if run.returns.visits
    ]
    note = "Predicted at each visit's last slate." if rows else "That needs more than a day of named users' visits."
    return Table("Who returns within a day", ["", "Visits", "Returned", "AUC of activeness", "AUC of V"], rows, [note])


def _events(report: Report) -> Table:
    ledgers = {
        run.name: run.events for run in report.runs if run is report.runs[0] or run.events != report.runs[0].events
    }
    counts = {
        f"{kind}, {name}" if len(ledgers) > 1 else kind: fates
        for name, ledger in ledgers.items()
        for kind, fates in ledger.items()
        if fates["received"]
    }
    header = list(dict.fromkeys(fate for fates in counts.values() for fate, count in fates.items() if count))
    rows = [[Cell(kind), *(Cell(f"{fates.get(fate, 0):,}") for fate in header)] for kind, fates in counts.items()]
    return Table("Where every event went", ["", *(fate.replace("_", " ").capitalize() for fate in header)], rows, [])
