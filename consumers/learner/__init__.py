"""The learner: replay memory, the Q networks' training, and the verdicts on their challengers."""

from consumers.learner.learner import Learner

__all__ = ["Learner"]
