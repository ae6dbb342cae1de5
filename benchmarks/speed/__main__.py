"""Measures whichever of the named rows have no stored result, then writes the performance page."""

import multiprocessing
import os
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.speed.page import target_table, write_page
from benchmarks.speed.results import Result, Results, describe_setup
from benchmarks.speed.rows import ROWS, measure

_HERE = Path(__file__).parent


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="Paths (rank), variants (standard) or rows (rank/500).")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Replace stored results.")] = False,
    page_only: Annotated[bool, typer.Option("--page-only", help="Measure nothing.")] = False,
    ranklens: Annotated[Path | None, typer.Option(exists=True, help="RankLens's events.jsonl.gz.")] = None,
    scale: Annotated[float, typer.Option(min=0.001, help="Multiplies the size of each round. Needs --out.")] = 1.0,
    out: Annotated[
        Path | None, typer.Option(help="A folder for results and page, in place of the repository's.")
    ] = None,
) -> None:
    """Measure speed, and write docs/performance.md. Run it on a quiet machine."""
    if scale != 1 and not out:
        raise typer.BadParameter("--scale needs --out, so that the published results stay as described")
    results = Results(out / "rows" if out else _HERE / "results")
    page = (out or _HERE.parents[1] / "docs") / "performance.md"
    rows = [row for row in select(names or [], ranklens) if not page_only and (again or row not in results)]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    setup, failed = describe_setup(), False
    for number, row in enumerate(rows, 1):
        print(f"[{number}/{len(rows)}] {row}: ", end="", flush=True)
        started_s = time.monotonic()
        # A process for each row, so that none inherits another's heap, threads or libraries.
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            outcome = pool.submit(measure, row, scale, ranklens)
            error = outcome.exception()
        if error:
            traceback.print_exception(error.__cause__ or error)
            failed = True
            continue
        figures = {name: [float(f"{value:.5g}") for value in values] for name, values in outcome.result().items()}
        result = Result(row=row, scale=scale, figures=figures, took_s=round(time.monotonic() - started_s), setup=setup)
        results.save(result)
        print(f"{result.took_s} s;", "; ".join(f"{name} {result.median(name):.4g}" for name in figures), flush=True)
    write_page(results, page)
    print(f"\n{target_table(results)}\n\nWrote {page}")
    raise typer.Exit(int(failed))


def select(names: list[str], ranklens: Path | None) -> list[str]:
    for name in names:
        if not any(name in (row, *row.split("/")) for row in ROWS):
            raise typer.BadParameter(f"unknown row {name}; choose from {', '.join(ROWS)}")
        if name.endswith("ranklens") and not ranklens:
            raise typer.BadParameter(f"{name} needs --ranklens FILE")
    rows = [row for row in ROWS if ranklens or not row.endswith("ranklens")]
    return [row for row in rows if not names or {row, *row.split("/")} & set(names)]


if __name__ == "__main__":
    typer.run(main)
