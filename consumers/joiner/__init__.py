"""The joiner: drops repeats, joins clicks to impressions, keeps profiles, and emits outcomes and transitions."""

from consumers.joiner.joiner import Joiner
from consumers.joiner.output import Changes, Joined, Opened

__all__ = ["Changes", "Joined", "Joiner", "Opened"]
