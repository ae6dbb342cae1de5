"""Runs whichever of the named experiments have no stored result, then writes the results page."""

import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.learning.page import target_table, write_page
from benchmarks.learning.results import Results
from benchmarks.learning.runs import RUNS
from benchmarks.learning.trial import Trial
from benchmarks.learning.worker import measure

_HERE = Path(__file__).parent


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Experiments (news) or runs (news/myopic).")] = None,
    seeds: Annotated[int | None, typer.Option(min=0, help="Seeds a run. 0 only writes the page.")] = None,
    workers: Annotated[int, typer.Option(min=1, help="Processes, of one thread each.")] = os.cpu_count() or 1,
    again: Annotated[bool, typer.Option("--again", help="Replace stored results.")] = False,
    ranklens: Annotated[Path | None, typer.Option(exists=True, help="RankLens's events.jsonl.gz.")] = None,
    scale: Annotated[float, typer.Option(min=0.001, help="Multiplies steps and readers. Needs --out.")] = 1.0,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="A setting for every engine. Needs --out.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for results and page, in place of the repository's.")
    ] = None,
) -> None:
    """Measure learning, and write docs/results.md."""
    if (scale != 1 or overrides) and not out:
        raise typer.BadParameter("--scale and --set need --out, so that the published results stay as described")
    folder, docs = (out / "runs", out) if out else (_HERE / "results", _HERE.parents[1] / "docs")
    stored = {(result.run, result.seed) for result in Results(folder).all}
    jobs = [
        (run, Trial(seed=seed, scale=scale, overrides=tuple(overrides or ()), ranklens=str(ranklens or "")))
        for run in _select(names or [], ranklens=ranklens)
        for seed in range(RUNS[run].seeds if seeds is None else seeds)
        if again or (run, seed) not in stored
    ]
    # Every run's first seed comes before any second one, so that an interrupted command leaves a whole page.
    failures = _run_all(sorted(jobs, key=lambda job: job[1].seed), folder, workers)
    results = Results(folder)
    write_page(results, docs)
    print(f"\n{target_table(results)}\n\nWrote {docs / 'results.md'}")
    raise typer.Exit(1 if failures else 0)


def _select(names: list[str], *, ranklens: Path | None) -> list[str]:
    for name in names:
        if not any(name in (run, run.partition("/")[0]) for run in RUNS):
            raise typer.BadParameter(f"unknown run {name}; choose from {', '.join(RUNS)}")
        if name.startswith("ranklens") and not ranklens:
            raise typer.BadParameter(f"{name} needs --ranklens FILE")
    if names:
        return [run for run in RUNS if run in names or run.partition("/")[0] in names]
    return [run for run in RUNS if ranklens or not run.startswith("ranklens")]


def _run_all(jobs: list[tuple[str, Trial]], folder: Path, workers: int) -> int:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=_HERE, capture_output=True, text=True)
    failures = 0
    pool = ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("spawn"))
    try:
        futures = {pool.submit(measure, run, trial, commit.stdout.strip()): (run, trial.seed) for run, trial in jobs}
        for number, future in enumerate(as_completed(futures), 1):
            run, seed = futures[future]
            if error := future.exception():
                failures += 1
                outcome = f"failed: {error.__cause__ or error}"
            else:
                result = future.result()
                result.save(folder)
                figures = ", ".join(f"{name} {value:.5g}" for name, value in result.measured.figures.items())
                outcome = f"{result.cpu_s:.0f} s; {figures}"
            print(f"[{number}/{len(jobs)}] {run}, seed {seed}: {outcome}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


if __name__ == "__main__":
    typer.run(main)
