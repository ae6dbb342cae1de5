import json
import random

import numpy as np
import pytest
from river import linear_model

from slatestream import Engine
from streaming.errors import SlatestreamError, StoredFormatError

START_S = 1_798_880_400
QUICK = {"join": {"window": "2s"}}
SECTIONS = ["sport", "science and technology", "arts", "local"]


def stocked(config=QUICK, seed=0, items=80, **options):
    engine = Engine(config, seed, **options)
    engine.send({"event": "item", "item": i, "fields": {"section": SECTIONS[i % 4]}} for i in range(items))
    return engine


def play(engine, steps, *, first=0, offered=20, items=80):
    """Serve users whose `likes` field decides which section they click. Return the slates, and the last hit rate."""
    slates, hits = [], []
    for step in range(first, first + steps):
        rng = random.Random(step)
        user, at_s = rng.randrange(400), START_S + step / 5
        request = {"user": user, "k": 3, "timestamp": at_s, "fields": {"likes": f"group {user % 4}"}}
        slate = engine.rank(request | ({"items": rng.sample(range(items), offered)} if offered else {}))
        liked = [item["id"] for item in slate["items"] if int(item["id"]) % 4 == user % 4]
        if liked and rng.random() < 0.6:
            engine.send({"event": "click", "impression": slate["id"], "user": user, "item": rng.choice(liked)})
        slates.append(slate)
        hits.append(len(liked) / 3)
    return slates, np.mean(hits[-200:])


def ids(slate):
    return [item["id"] for item in slate["items"]]


def test_a_model_that_knows_nothing_keeps_the_caller_s_order():
    slate = Engine().rank({"items": ["c", 7, "a", "7", "b"], "k": 9, "exclude": ["a"]})

    assert ids(slate) == ["c", "7", "b"]
    assert (slate["arm"], slate["model"], slate["logged"]) == ("learner", 0, True)
    assert Engine().rank({"items": []})["items"] == Engine().rank({})["items"] == []


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pctr": {"model": "neural"}},
        {"learner": {"half_life": "0s"}, "explore": {"method": "epsilon"}},
        {"learner": {"trust": 1, "algorithm": "sarsa", "no_click": "zero", "serve_slates": "greedy", "gamma": 0.4}},
        {"learner": {"trust": 1, "dueling": False, "double": False, "label_network": "copied", "hidden": [32, 16, 8]}},
        {"learner": {"trust": 0.5, "major_update": "2m"}, "explore": {"method": "duels-per-impression"}},
    ],
)
def test_every_variant_learns_which_section_each_group_clicks(settings):
    engine = stocked(QUICK | settings)

    assert play(engine, 2_000)[1] > 0.85
    assert (engine.status()["learner"]["updates"] > 0) == (settings.get("learner", {}).get("half_life") != "0s")


def test_with_no_items_the_generator_finds_what_each_group_clicks():
    engine = stocked(QUICK | {"candidates": {"count": 30}}, items=3_000)

    assert play(engine, 2_000, offered=0)[1] > 0.85


def test_a_river_classifier_can_be_tried_but_not_saved(tmp_path):
    engine = Engine(QUICK, classifier=linear_model.LogisticRegression())
    for step in range(300):
        items = [{"id": f"{step}{kind}", "fields": {"kind": kind}} for kind in ("dull", "good")]
        slate = engine.rank({"items": items, "timestamp": START_S + step})
        engine.send({"event": "click", "impression": slate["id"], "item": f"{step}good"})

    assert ids(slate) == ["299good", "299dull"]
    with pytest.raises(SlatestreamError, match="pickle"):
        engine.save(tmp_path / "engine")


def test_one_seed_repeats_exactly_even_across_a_save(tmp_path):
    config = QUICK | {"learner": {"trust": 1}, "gateway": {"api_key": "hunter2"}}
    whole, halved = stocked(config), stocked(config)
    expected = play(whole, 1_500)[0]
    first = play(halved, 1_000)[0]
    halved.save(tmp_path / "engine")
    loaded = Engine.load(tmp_path / "engine")

    assert first + play(loaded, 500, first=1_000)[0] == expected
    assert loaded.status()["events"] == whole.status()["events"]
    assert "hunter2" not in json.dumps(whole.status())


def test_a_damaged_save_is_refused_by_name(tmp_path):
    Engine().save(path := tmp_path / "engine")
    path.write_bytes(path.read_bytes()[:-20])

    with pytest.raises(StoredFormatError, match="damaged"):
        Engine.load(path)


def test_a_bad_event_takes_no_neighbour_with_it():
    events = [{"event": "return", "user": "a"}, {"event": "click"}, "text", {"event": "return", "user": "b"}]
    receipt = (engine := Engine()).send(events)

    assert (receipt["accepted"], [bad["index"] for bad in receipt["rejected"]]) == (2, [1, 2])
    assert engine.user("b")["activeness"] == 0.5
    with pytest.raises(ValueError, match="unknown field `itmes`"):
        engine.rank({"itmes": []})


@pytest.mark.parametrize("rollout", [{}, {"mode": "shadow"}, {"holdout": 1}])
def test_a_removed_item_is_served_in_no_arm(rollout):
    engine = stocked({"rollout": rollout}, items=3)
    engine.send({"event": "item", "item": 1, "removed": True})

    assert ids(engine.rank({"user": "u", "items": [0, 1, 2]})) == ["0", "2"]
    assert sorted(ids(engine.rank({"user": "u"}))) == ["0", "2"]


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e20, 0), (1e5, 1.8e9)])
def test_numbers_need_no_scaling_and_wild_ones_poison_nothing(scale, offset):
    engine, rng, wins = Engine(QUICK), random.Random(0), []
    for step in range(800):
        sizes = [rng.random() for _ in range(4)]
        items = [{"id": f"{step}-{i}", "fields": {"size": offset + scale * size}} for i, size in enumerate(sizes)]
        if step % 100 == 0:
            items[0]["fields"] = {"size": 1e300, "vector": [float("nan"), -1e300], "other": float("inf")}
        slate = engine.rank({"user": step % 50, "items": items, "k": 2, "timestamp": START_S + step})
        shown = [sizes[int(item[-1])] for item in ids(slate)]
        for item, size in zip(ids(slate), shown, strict=True):
            if rng.random() < size**2:
                engine.send({"event": "click", "impression": slate["id"], "user": step % 50, "item": item})
        wins.append(max(sizes) in shown)
        assert all(np.isfinite([item["pctr"], item["gain"]]).all() for item in slate["items"])

    assert np.mean(wins[-200:]) > 0.9


def test_a_rarer_click_wins_when_it_is_worth_more():
    engine, rng = Engine(QUICK | {"learner": {"half_life": "0s"}}), random.Random(0)
    for step in range(1_500):
        items = [{"id": f"{step}{kind}", "fields": {"kind": kind}} for kind in rng.sample(["short", "long"], 2)]
        slate = engine.rank({"items": items, "timestamp": START_S + step})
        for kind, chance, seconds in (("short", 0.4, 10), ("long", 0.15, 300)):
            if rng.random() < chance:
                engine.send({"event": "click", "impression": slate["id"], "item": f"{step}{kind}", "value": seconds})

    assert ids(slate) == ["1499long", "1499short"]
    assert [item["gain"] for item in slate["items"]] == pytest.approx([300, 10], abs=15)


@pytest.mark.parametrize("exclusive", [True, False])
def test_predicted_clicks_are_right_whether_items_compete_or_not(exclusive):
    engine, rng = Engine(QUICK | {"learner": {"half_life": "0s"}}), np.random.default_rng(0)
    appeal = np.exp(rng.normal(-1.5, 1, 30))
    for step in range(4_000):
        shown = rng.choice(30, 4, replace=False)
        odds = appeal[shown] * [1, 0.7, 0.5, 0.4]
        chances = odds / (1 + (odds.sum() if exclusive else odds))
        clicked = rng.multinomial(1, [*chances, 0])[:4] if exclusive else rng.random(4) < chances
        events = [{"event": "click", "impression": step, "item": item} for item in shown[np.flatnonzero(clicked)]]
        engine.send([{"event": "impression", "id": step, "items": shown, "timestamp": START_S + step}, *events])
    report = engine.status()["pctr"]

    assert report["competition"] == pytest.approx(float(exclusive), abs=0.15)
    assert report["predicted_ctr"] == pytest.approx(report["observed_ctr"], rel=0.05)
    assert report["position_bias"] == pytest.approx([1, 0.7, 0.5, 0.4], abs=0.1)


def test_one_wild_timestamp_closes_nobody_else_s_window():
    engine = Engine()
    slate = engine.rank({"user": "u", "items": ["a"], "timestamp": START_S})
    engine.send({"event": "return", "user": "broken clock", "timestamp": "2099-01-01"})
    engine.send({"event": "click", "impression": slate["id"], "user": "u", "item": "a", "timestamp": START_S + 5})
    engine.advance(START_S + 600)

    assert engine.status()["events"]["click"] == {"received": 1, "waiting": 0, "learned": 1}


def test_erasure_empties_the_replay_memory_of_that_user():
    engine = Engine(QUICK)
    for step in range(20):
        engine.rank({"user": step % 2, "items": ["a"], "timestamp": START_S + step})
    engine.advance(START_S + 60)
    engine.erase(0)

    assert (engine.user(0), engine.status()["learner"]["memory"]) == (None, 9)


@pytest.mark.parametrize(
    "stray",
    [
        [{"event": "return", "user": "ahead", "timestamp": START_S + 2 * 86_400}],
        [{"event": "return", "user": "behind", "timestamp": "2001-01-01"}],
        [{"event": "impression", "id": "x", "items": ["a"], "timestamp": "2099-01-01"}] * 2,
        [{"event": "item", "item": "later", "timestamp": START_S + 9 * 3_600}],
    ],
)
@pytest.mark.parametrize("look", [False, True])
def test_learning_goes_on_after_a_wrong_time(stray, look):
    engine = stocked(QUICK | {"learner": {"half_life": "0s"}})
    engine.send(stray)
    if look:
        engine.status()

    assert play(engine, 1_200)[1] > 0.8
    assert engine.status()["events"]["impression"]["waiting"] <= 10


def test_a_user_two_days_ahead_leaves_another_s_window_and_activeness_alone():
    engine = Engine()
    slate = engine.rank({"user": "u", "items": ["a"], "timestamp": START_S})
    engine.rank({"user": "ahead", "items": ["a"], "timestamp": START_S + 2 * 86_400})
    engine.send({"event": "click", "impression": slate["id"], "user": "u", "item": "a", "timestamp": START_S + 5})

    assert engine.status()["events"]["click"] == {"received": 1, "waiting": 1, "learned": 0}
    assert engine.user("u")["activeness"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("start_s", [0, START_S])
def test_a_lone_reader_s_long_absences_are_believed_and_their_clicks_join(start_s):
    engine = Engine()
    for day in (0, 100, 101):
        slate = engine.rank({"user": "u", "items": ["a"], "timestamp": start_s + day * 86_400})
        engine.send({"event": "click", "impression": slate["id"], "user": "u", "item": "a"})

    assert engine.user("u")["returns"] == 2
    assert engine.user("u")["activeness"] == pytest.approx(0.32 + 0.32 * np.exp(-1.2e-5 * 86_400), abs=1e-4)
    assert engine.status()["events"]["click"] == {"received": 3, "waiting": 1, "learned": 2}


def test_it_learns_for_a_caller_who_gives_no_times():
    engine = Engine({"learner": {"half_life": "0s"}})
    for step in range(1_300):
        slate = engine.rank({"user": step % 99, "items": ["a", "b"]})
        engine.send({"event": "click", "impression": slate["id"], "user": step % 99, "item": "b"})

    assert ids(slate) == ["b", "a"]


@pytest.mark.parametrize(("first", "chance"), [(1e9, 1.0), (0, 0.02)])
def test_neither_a_wild_first_value_nor_rare_ones_spoil_the_value_of_a_click(first, chance):
    engine, rng = Engine(QUICK | {"learner": {"half_life": "0s"}}), random.Random(0)
    for step in range(4_000):
        items = [{"id": f"{step}{kind}", "fields": {"kind": kind}} for kind in rng.sample(["low", "high"], 2)]
        slate = engine.rank({"items": items, "timestamp": START_S + step})
        kind, mean = rng.choice([("low", 1), ("high", 10)])
        value = first if step == 0 else mean / chance * (rng.random() < chance)
        engine.send({"event": "click", "impression": slate["id"], "item": f"{step}{kind}", "value": value})

    assert ids(slate) == ["3999high", "3999low"]
    assert 5 < slate["items"][0]["gain"] < 20


def test_a_few_unclicked_slates_do_not_upset_the_caller_s_order():
    engine = Engine(QUICK)
    slates = [engine.rank({"items": list(range(20)), "k": 5, "timestamp": START_S + 9 * step}) for step in range(6)]

    assert ids(slates[-1]) == ["0", "1", "2", "3", "4"]


def test_an_old_event_sent_again_does_not_bring_a_removed_item_back():
    engine, listing = Engine(), {"event": "item", "item": "a", "timestamp": START_S}
    engine.advance(START_S + 60)
    engine.send([listing, {"event": "item", "item": "a", "removed": True}, listing])
    assert ids(engine.rank({"items": ["a"]})) == []

    engine.send({"event": "item", "item": "a"})
    assert ids(engine.rank({"items": ["a"]})) == ["a"]
