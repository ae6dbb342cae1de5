"""The pctr consumer: item counters, the online click model, and the trials over users."""

from consumers.pctr.pctr import Pctr

__all__ = ["Pctr"]
