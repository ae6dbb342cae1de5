"""Randomised trials over users: whether to trust long-term value, and whether the learner beats the holdout."""

from consumers.trials.trials import Trials

__all__ = ["Trials"]
