"""Writes the results page and its charts from the stored results."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.learning.chart import line_chart
from benchmarks.learning.results import NotRunError, Results
from benchmarks.learning.runs import PAPER, RUNS
from benchmarks.learning.targets import TARGETS

Cell = Callable[[str], str]
_TEMPLATE = Path(__file__).with_name("page.md")

# File name: the title, the curve, the title of its x axis, and the rankers drawn.
_CHARTS = {
    "recsim": ("RecSim: episode return", "return", "Steps", ("trust-1", "default", "myopic", "rule")),
    "paper": ("SlateQ's world: episode return", "return", "Steps", ("learned", "ql-ot-os", "myop-ts", "rule")),
    "news": ("News: clicks per reader each day", "reward", "Day", ("trust-1", "default", "myopic", "rule", "newest")),
    "sequel": ("Sequel: episode return", "return", "Steps", ("trust-1", "myopic", "rule")),
    "drn": ("Small news: cumulative CTR", "ctr", "Day", ("dbgd", "ddqn", "dn", "lr", "fm", "wide-deep", "linucb")),
    "fresh": ("Fresh: cumulative CTR", "ctr", "Day", ("duels", "none", "epsilon-0.05", "lr", "lr-ucb")),
}


def write_page(results: Results, docs: Path) -> None:
    (docs / "results").mkdir(parents=True, exist_ok=True)
    charts = {f"{name}_chart": _chart(results, docs, name) for name in _CHARTS}
    text = _TEMPLATE.read_text(encoding="utf-8").format(
        targets=target_table(results), costs=_costs(results), **_tables(results), **charts
    )
    (docs / "results.md").write_text(text, encoding="utf-8")


def target_table(results: Results) -> str:
    rows = []
    for world, target, check in TARGETS:
        try:
            measured, met = check(results)
            rows.append([world, target, measured, "met" if met else "**not met**"])
        except NotRunError:
            rows.append([world, target, "", "not run"])
    return _table(["World", "Target", "Measured", "Verdict"], rows)


def _tables(results: Results) -> dict[str, str]:
    def figure(name: str, style: str) -> Cell:
        return lambda run: format(results.figure(run, name), style)

    def gain(base: str, name: str = "reward_per_user") -> Cell:
        return lambda run: "" if run == base else f"{results.gain(run, base, name):+.1%}"

    half, clicks = figure("second_half_return", ".1f"), figure("reward_per_user", ".2f")
    per_slate, back = figure("reward_per_slate", ".3f"), figure("return_rate", ".1%")

    def site(base: str) -> dict[str, Cell]:
        return {"Clicks per reader": clicks, "Over myopic": gain(base), "Per slate": per_slate, "Back next day": back}

    def steps(run: str) -> str:
        return f"{min(results.figure(run, 'slates').by_seed.values()):,.0f}"

    columns: dict[str, dict[str, Cell]] = {
        "recsim": {
            "Steps": steps,
            "Return": figure("episode_return", ".1f"),
            "At a million steps": figure("final_return", ".1f"),
        },
        "paper": {"Steps": steps, "Return": half, "In the paper": lambda run: str(PAPER.get(RUNS[run].label, ""))},
        "news": site("news/myopic"),
        "null": site("null/myopic"),
        "sequel": {"Return": half, "Over myopic": gain("sequel/myopic", "second_half_return"), "Per slate": per_slate},
        "drn": {
            "CTR": figure("ctr", ".4f"),
            "Precision@5": figure("precision_at_5", ".4f"),
            "nDCG": figure("ndcg", ".3f"),
            "ILS": figure("ils", ".3f"),
            "Back next day": back,
            "Clicks per reader, over LR": gain("drn/lr"),
        },
        "fresh": {"Clicks per slate": per_slate, "Over no exploration": gain("fresh/none")},
        "catalogue": {
            "No `items`": figure("drawn", ".3f"),
            "Ranking all": figure("whole", ".3f"),
            "True best": figure("best", ".3f"),
            "ms, no `items`": figure("drawn_ms", ".2f"),
            "ms, given as many": figure("given_ms", ".2f"),
        },
    }
    return {experiment: _run_table(experiment, cells) for experiment, cells in columns.items()}


def _run_table(experiment: str, cells: dict[str, Cell]) -> str:
    def text(cell: Cell, run: str) -> str:
        try:
            return cell(run)
        except NotRunError:
            return "–"

    runs = [run for run in RUNS if run.startswith(f"{experiment}/")]
    return _table(
        ["Ranker", *cells], ([RUNS[run].label, *(text(cell, run) for cell in cells.values())] for run in runs)
    )


def _costs(results: Results) -> str:
    rows = []
    for experiment in dict.fromkeys(run.partition("/")[0] for run in RUNS):
        done = [result for result in results.all if result.run.startswith(f"{experiment}/")]
        rows.append(
            [
                f"`{experiment}`",
                str(len({result.seed for result in done})),
                f"{sum(result.cpu_s for result in done) / 60:.1f}",
                ", ".join(sorted({result.processor for result in done})),
                ", ".join(sorted({result.commit for result in done})),
            ]
        )
    return _table(["Experiment", "Seeds", "Core-minutes", "Processor", "Commit"], rows)


def _chart(results: Results, docs: Path, experiment: str) -> str:
    title, curve, x_title, rankers = _CHARTS[experiment]
    runs = (f"{experiment}/{ranker}" for ranker in rankers)
    lines = {RUNS[run].label: line for run in runs if (line := results.curve(run, curve))}
    if not lines:
        return ""
    (docs / "results" / f"{experiment}.svg").write_text(line_chart(lines, title=title, x_title=x_title), "utf-8")
    return f"![{title}](results/{experiment}.svg)"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
