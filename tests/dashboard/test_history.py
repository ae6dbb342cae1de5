from itertools import count

from producers.gateway.dashboard import History


def served(slates, reward):
    return {"trials": {"arms": {"learner": {"slates": slates, "reward": reward}}}}


def test_counters_become_recent_rates_and_a_step_back_is_a_gap():
    history = History(dict, clock=count(0, 2).__next__)

    for status in (served(100, 90), served(200, 115), served(50, 10)):
        history.offer(status)

    assert history.curves("15m")["learner_reward"] == [None, 0.25, None]


def test_each_span_keeps_a_bounded_number_of_points_however_often_it_is_asked():
    history = History(dict, clock=count(0, 0.5).__next__)

    for _ in range(4_000):
        history.offer({})

    assert history.curves("15m")["at_s"] == list(range(1_100, 2_000, 2))
    assert history.curves("1d")["at_s"] == list(range(0, 2_000, 192))
