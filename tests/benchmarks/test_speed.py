import msgspec
import typer
from typer.testing import CliRunner

from benchmarks.speed.__main__ import main
from benchmarks.speed.peers.joining import join_and_learn
from benchmarks.speed.peers.messages import decode
from benchmarks.speed.peers.wabbit import Bandit, Logistic, Slates
from benchmarks.speed.results import Result, Results
from benchmarks.speed.workload import VARIANTS, Workload


def test_the_wabbit_peers_really_rank_and_learn():
    workload = Workload(VARIANTS["inline"])
    catalogue = [msgspec.json.encode(item) for item in workload.catalogue]
    events = [msgspec.json.encode(event) for event in workload.events(50)]
    request = decode(msgspec.json.encode(workload.turns(1)[0].request))
    logistic, bandit, slates = Logistic(), Bandit(), Slates()
    for item in map(decode, catalogue):
        bandit.put(item)
        slates.put(item)

    join_and_learn(catalogue + events, logistic)
    for _ in range(30):
        slate = slates.rank(request)
        slates.reward(slate, [slot for slot, (index, _) in enumerate(slate) if index % 10 == 0])

    assert logistic._vw.get_weighted_examples() == 50 * 10
    assert len({index for index, _ in bandit.rank(request)}) == len({index for index, _ in slate}) == 10
    assert sum(index % 10 == 0 for index, _ in slate) >= 4  # 1 by chance


def test_stored_rows_are_kept_and_the_page_judges_them(tmp_path):
    figures = {"slatestream": [10, 11, 40], "VW ADF": [20, 22, 20], "VW CCB": [100, 110, 100], "river": [25, 28, 25]}
    Results(tmp_path / "rows").save(Result(row="rank/standard", scale=1, figures=figures, took_s=1, setup="a laptop"))
    app = typer.Typer()
    app.command()(main)

    outcome = CliRunner().invoke(app, ["rank/standard", "--out", str(tmp_path)])

    page = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert outcome.exit_code == 0
    assert "| 2.5× VW ADF | 2.00×: 11 against 20 µs | **not met** |" in page
    assert "| 5× VW CCB | 10.00×: 11 against 100 µs | met |" in page
    assert "| 3× torch |  | not run |" in page
