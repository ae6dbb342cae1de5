"""Every run, named `experiment/ranker`. Runs of one experiment and seed meet the same users."""

from collections.abc import Callable

from msgspec import Struct

from benchmarks.learning.baselines import Baseline
from benchmarks.learning.baselines.models import FactorisationMachine, LinUcb, WideAndDeep
from benchmarks.learning.calibration import play_calibrated
from benchmarks.learning.ranklens import measure_ranklens
from benchmarks.learning.results import Measured
from benchmarks.learning.retrieval import measure_retrieval
from benchmarks.learning.rules import CallersOrder, FullKnowledge, LearnedAppeal, Shuffled
from benchmarks.learning.trial import MakeRanker, Settings, Trial, play, play_past
from producers.worlds.news import News
from producers.worlds.protocol import Ranker, World
from producers.worlds.sequel import sequel
from producers.worlds.site import FRESH, NEWS, NULL, Site
from producers.worlds.slateq import slateq

MYOPIC = {"learner.half_life": "0s"}
TRUSTING = {"learner.trust": 1}
NO_EXPLORATION = {"explore.method": "none"}
EPSILON = {"explore.method": "epsilon"}
PER_IMPRESSION = {"explore.method": "duels-per-impression"}

_MANY = 32  # seeds for the fresh world, where the luck of happening on the best items moves a run by 4%
EPSILONS = (0.02, 0.05, 0.1)
ABLATION = Site(readers=4_000, days=10, slate=10)  # with slates of 5, CTR and Precision@5 would be one measure

# Each was the best of a coarse grid, on seeds that are not reported.
_FORESIGHT = {"slateq": 0.35, "sequel": 4.0, "news": 0.5}

_OPTIMISERS = {"T": "top-k", "G": "greedy", "O": "exact"}


class Run(Struct, frozen=True):
    label: str
    measure: Callable[[Trial], Measured]
    seeds: int = 3


def _engine(*parts: Settings) -> MakeRanker:
    return lambda trial, _: trial.engine({key: value for part in parts for key, value in part.items()})


def _rule(foresight: float) -> MakeRanker:
    return lambda _, world: FullKnowledge(world, foresight=foresight)


def _regression(*, epsilon: float = 0.0, optimism: float = 0.0) -> MakeRanker:
    return lambda trial, _: Baseline(
        FactorisationMachine(trial.seed, factors=0), seed=trial.seed, epsilon=epsilon, optimism=optimism
    )


def _paper_variant(name: str) -> MakeRanker:
    """Read the paper's names: in QL-OT-GS, training is exact (O) and serving is greedy (G)."""
    algorithm, *optimisers = name.split("-")
    settings = {
        "learner.algorithm": "sarsa" if algorithm == "SARSA" else "q-learning",
        "learner.train_slates": _OPTIMISERS[optimisers[0][0]],
        "learner.serve_slates": _OPTIMISERS[optimisers[-1][0]],
        "learner.no_click": "zero",
    }
    return _engine(TRUSTING, settings)


def _on_site(label: str, site: Site, ranker: MakeRanker, *, seeds: int = 3) -> Run:
    return Run(label, lambda trial: play(world := trial.news(site), ranker(trial, world)), seeds)


def _on_slateq(label: str, ranker: MakeRanker, steps: int = 100_000) -> Run:
    return Run(label, lambda trial: play(world := slateq(trial.seed, steps=trial.steps(steps)), ranker(trial, world)))


def _on_sequel(label: str, ranker: MakeRanker) -> Run:
    return Run(label, lambda trial: play(world := sequel(trial.seed, steps=trial.steps(60_000)), ranker(trial, world)))


def _on_recsim(label: str, ranker: MakeRanker, steps: int = 300_000, *, first_seed_steps: int = 0) -> Run:
    def measure(trial: Trial) -> Measured:
        from benchmarks.learning.recsim_world import recsim  # only these runs need RecSim installed

        world = recsim(trial.seed, steps=trial.steps(max(steps, first_seed_steps if trial.seed == 0 else 0)))
        return play_past(world, ranker(trial, world), steps=trial.steps(steps))

    return Run(label, measure)


def _shuffled(trial: Trial, _: object) -> Shuffled:
    return Shuffled(trial.seed)


def _learned_appeal(foresight: float) -> MakeRanker:
    return lambda trial, world: LearnedAppeal(world, trial.engine(MYOPIC | NO_EXPLORATION), foresight=foresight)


def _evident_rule(trial: Trial, world: World) -> Ranker:
    assert isinstance(world, News)
    engine = trial.engine(MYOPIC | NO_EXPLORATION)
    return LearnedAppeal(world, engine, foresight=_FORESIGHT["news"], merit=world.evident_quality)


PAPER = {
    "Random": 159.2,
    "MYOP-TS": 166.3,
    "SARSA-TS": 168.4,
    "SARSA-GS": 172.1,
    "QL-TT-TS": 168.4,
    "QL-GT-GS": 172.9,
    "QL-OT-TS": 169.0,
    "QL-OT-GS": 173.8,
    "QL-OT-OS": 174.6,
}
"""Average return in Ie et al. 2019."""

_NO_ACTIVENESS = {"activeness.weight": 0}

RUNS = {
    "recsim/random": _on_recsim("Random", _shuffled, 50_000),
    "recsim/myopic": _on_recsim("Engine, myopic", _engine(MYOPIC), 60_000),
    "recsim/default": _on_recsim("Engine, default", _engine(), first_seed_steps=1_000_000),
    "recsim/trust-1": _on_recsim("Engine, trust 1", _engine(TRUSTING), first_seed_steps=1_000_000),
    "recsim/rule": _on_recsim("Full knowledge", _rule(_FORESIGHT["slateq"]), 100_000),
    "paper/random": _on_slateq("Random", _shuffled, 300_000),
    "paper/myop-ts": _on_slateq("MYOP-TS", _engine(MYOPIC, {"learner.serve_slates": "top-k"})),
    **{f"paper/{name.lower()}": _on_slateq(name, _paper_variant(name)) for name in list(PAPER)[2:]},
    "paper/learned": _on_slateq("QL-OT-OS, no click learned", _engine(TRUSTING), 200_000),
    "paper/rule": _on_slateq("Full knowledge", _rule(_FORESIGHT["slateq"]), 300_000),
    "paper/myopic-none": _on_slateq("Myopic, no exploration", _engine(MYOPIC, NO_EXPLORATION)),
    "paper/myopic-epsilon": _on_slateq("Myopic, ε-greedy", _engine(MYOPIC, EPSILON)),
    "news/newest": _on_site("Newest first", NEWS, lambda *_: CallersOrder()),
    "news/myopic": _on_site("Engine, myopic", NEWS, _engine(MYOPIC)),
    "news/default": _on_site("Engine, default", NEWS, _engine()),
    "news/trust-1": _on_site("Engine, trust 1", NEWS, _engine(TRUSTING)),
    "news/rule": _on_site("Full-knowledge rule, engine's click model", NEWS, _learned_appeal(_FORESIGHT["news"])),
    "news/evident-rule": _on_site("The same, knowing only what the fields show", NEWS, _evident_rule),
    "news/true-myopic": _on_site("Myopic, true appeal", NEWS, _rule(0)),
    "news/true-rule": _on_site("Full-knowledge rule, true appeal", NEWS, _rule(_FORESIGHT["news"])),
    "null/myopic": _on_site("Engine, myopic", NULL, _engine(MYOPIC)),
    "null/default": Run("Engine, default", lambda trial: play_calibrated(trial.news(NULL), trial.engine({}))),
    "null/true-myopic": _on_site("Myopic, true appeal", NULL, _rule(0)),
    "sequel/myopic": _on_sequel("Engine, myopic", _engine(MYOPIC)),
    "sequel/trust-1": _on_sequel("Engine, trust 1", _engine(TRUSTING)),
    "sequel/rule": _on_sequel("Full knowledge", _rule(_FORESIGHT["sequel"])),
    "drn/lr": _on_site("LR", ABLATION, _regression()),
    "drn/fm": _on_site("FM", ABLATION, lambda trial, _: Baseline(FactorisationMachine(trial.seed))),
    "drn/wide-deep": _on_site("Wide & Deep", ABLATION, lambda trial, _: Baseline(WideAndDeep(trial.seed))),
    "drn/linucb": _on_site("LinUCB", ABLATION, lambda *_: Baseline(LinUcb())),
    "drn/lr-ucb": _on_site("LR + UCB", ABLATION, _regression(optimism=0.3)),
    "drn/lr-epsilon": _on_site("LR + ε-greedy", ABLATION, _regression(epsilon=0.02)),
    "drn/dn": _on_site("DN", ABLATION, _engine(TRUSTING, NO_EXPLORATION, _NO_ACTIVENESS, {"learner.gamma": 0})),
    "drn/ddqn": _on_site("DDQN", ABLATION, _engine(TRUSTING, NO_EXPLORATION, _NO_ACTIVENESS)),
    "drn/u": _on_site("DDQN + U", ABLATION, _engine(TRUSTING, NO_EXPLORATION)),
    "drn/eg": _on_site("DDQN + U + EG", ABLATION, _engine(TRUSTING, EPSILON)),
    "drn/dbgd": _on_site("DDQN + U + DBGD", ABLATION, _engine(TRUSTING)),
    "drn/as-published": _on_site(
        "The same with DRN's γ, duel rule and hourly updates",
        ABLATION,
        _engine(TRUSTING, PER_IMPRESSION, {"learner.gamma": 0.4, "learner.major_update": "1h"}),
    ),
    "fresh/none": _on_site("No exploration", FRESH, _engine(MYOPIC, NO_EXPLORATION), seeds=_MANY),
    "fresh/duels": _on_site("Duels (default)", FRESH, _engine(MYOPIC), seeds=_MANY),
    "fresh/per-impression": _on_site("Duels, DRN's rule", FRESH, _engine(MYOPIC, PER_IMPRESSION), seeds=_MANY),
    **{
        f"fresh/epsilon-{epsilon}": _on_site(
            f"ε-greedy, ε = {epsilon}",
            FRESH,
            _engine(MYOPIC, EPSILON, {"explore.epsilon": epsilon}),
            seeds=_MANY,
        )
        for epsilon in EPSILONS
    },
    "fresh/lr": _on_site("LR", FRESH, _regression(), seeds=_MANY),
    "fresh/lr-ucb": _on_site("LR + UCB", FRESH, _regression(optimism=1.5), seeds=_MANY),
    "catalogue/engine": Run("Engine, myopic", measure_retrieval),
    "ranklens/backtest": Run("Backtest", measure_ranklens, seeds=1),
}
