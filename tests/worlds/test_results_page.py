from xml.etree import ElementTree

import pytest

from benchmarks.learning.page import write_page
from benchmarks.learning.results import Estimate, Measured, Result, Results


def test_gains_are_paired_by_seed_with_a_t_interval():
    gain = Estimate({0: 101.0, 1: 204.0, 2: 309.0, 3: 7.0}).over(Estimate({0: 100.0, 1: 200.0, 2: 300.0}))

    assert gain.mean == pytest.approx(0.02)
    assert gain.margin == pytest.approx(4.303 * 0.01 / 3**0.5, rel=1e-3)


def test_the_page_judges_each_target_from_the_stored_figures(tmp_path):
    for run, returns in {"recsim/trust-1": (250, 256, 262), "recsim/default": (238, 239, 240)}.items():
        for seed, value in enumerate(returns):
            measured = Measured({"episode_return": value}, {"return": [(5_000, 160), (10_000, value)]})
            Result(run=run, seed=seed, commit="abc", processor="x", cpu_s=20, measured=measured).save(tmp_path / "runs")

    write_page(Results(tmp_path / "runs"), tmp_path)

    page = (tmp_path / "results.md").read_text()
    assert "| 255 at trust 1 | 256.0 ± 14.9 | met |" in page
    assert "| 240 by default | 239.0 ± 2.5 | **not met** |" in page
    assert "| Per-slate AUC 0.760 |  | not run |" in page
    assert "| `recsim` | 3 | 2.0 |" in page
    assert len(ElementTree.parse(tmp_path / "results/recsim.svg").findall("{*}polyline")) == 2
