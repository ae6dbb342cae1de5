"""Seeded simulated users, who talk to any ranker through its public calls alone."""

from msgspec.structs import replace

from producers.worlds import site
from producers.worlds.news import News
from producers.worlds.protocol import World
from producers.worlds.runner import run
from producers.worlds.sequel import sequel
from producers.worlds.slateq import slateq
from streaming.errors import BadInputError

__all__ = ["NAMES", "make_world", "run"]

_EPISODIC = {"slateq": slateq, "sequel": sequel}
_SITES = {"news": site.NEWS, "null": site.NULL, "fresh": site.FRESH, "catalogue": site.CATALOGUE}
NAMES = (*_EPISODIC, *_SITES)


def make_world(
    name: str,
    seed: int = 0,
    *,
    steps: int | None = None,
    readers: int | None = None,
    days: float | None = None,
    items: int | None = None,
) -> World:
    """Build a world by name. A size that is not given keeps the world's default."""
    if name not in NAMES:
        raise BadInputError(f'unknown world "{name}"; choose from {", ".join(NAMES)}')
    sizes = {"steps": steps, "readers": readers, "days": days, "items": items}
    given = {size: value for size, value in sizes.items() if value is not None}
    takes = ["steps"] if name in _EPISODIC else ["readers", "days", *(["items"] if name == "catalogue" else [])]
    for size, value in given.items():
        if size not in takes:
            raise BadInputError(f"the {name} world has no {size} to set; it takes {', '.join(takes)}")
        if not value > 0:
            raise BadInputError(f"{size} must be more than 0")
    if name in _EPISODIC:
        return _EPISODIC[name](seed, steps=steps) if steps else _EPISODIC[name](seed)
    if items:
        given["backlog"] = given.pop("items")
    return News(seed, replace(_SITES[name], **given))
