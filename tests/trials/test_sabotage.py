import random

import pytest

from slatestream import Engine

JUNK = [f"junk{n}" for n in range(4)]


@pytest.mark.parametrize("sabotaged", [True, False])
def test_the_guardrail_gives_users_the_callers_order_back_when_fake_clicks_ruin_the_model(sabotaged):
    engine = Engine({"rollout": {"holdout": 0.3}, "join": {"window": "5s"}, "learner": {"half_life": "0s"}})
    rng = random.Random(0)

    for second in range(1_800_000_000, 1_800_003_000):
        user = f"u{rng.randrange(400)}"
        slate = engine.rank({"user": user, "items": ["story", *JUNK], "k": 1, "timestamp": second})
        if slate["items"][0]["id"] == "story" and rng.random() < 0.5:
            engine.send({"event": "click", "impression": slate["id"], "user": user, "item": "story"})
        if sabotaged:
            fake = {"user": f"u{rng.randrange(400)}", "timestamp": second}
            engine.send({"event": "impression", "id": second, "items": [junk := rng.choice(JUNK)], **fake})
            engine.send({"event": "click", "impression": second, "item": junk, **fake})

    slates = [engine.rank({"user": f"u{n}", "items": ["story", *JUNK], "k": 1}) for n in range(50)]
    assert engine.status()["trials"]["guardrail"] == ("tripped" if sabotaged else "watching")
    assert {slate["arm"] for slate in slates} == {"holdout", "fallback" if sabotaged else "learner"}
    assert sum(slate["items"][0]["id"] == "story" for slate in slates) >= (50 if sabotaged else 45)
