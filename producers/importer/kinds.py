"""Tells what a row is: by its event's name, else by its table's columns, else by its file's name."""

import re
from pathlib import Path

from producers.importer.columns import Header
from producers.importer.findings import quoted
from streaming.errors import BadInputError

EVENTS = {
    name: kind
    for kind, names in {
        "impression": "impression impressions ranking shown show view viewed display served exposure slate "
        "item_impression view_item_list view_promotion product_list_viewed promotion_viewed",
        "click": "click clicks clicked interaction tap item_click select_item select_content select_promotion "
        "product_clicked promotion_clicked",
        "item": "item",
        "user": "user",
        "return": "return visit session_start",
        "erase": "erase",
        "tick": "tick",
        "ignore": "page_view screen_view scroll user_engagement first_visit first_open view_item product_viewed "
        "add_to_cart product_added remove_from_cart view_cart begin_checkout purchase order_completed",
    }.items()
    for name in names.split()
}
"""The usual names of each kind of event, with Google Analytics' and Segment's."""

_FILE_NAMES = {
    "impression": re.compile(r"impression|shown|exposure|slate|ranking|served"),
    "click": re.compile(r"click|interaction"),
    "user": re.compile(r"user|customer|member|profile"),
    "item": re.compile(r"item|article|product|catalog|news|movie|video|content"),
}


def kind_of_rows(header: Header, path: Path) -> str:
    """Tell what a table with no event column holds."""
    roles = header.roles.keys()
    named = next((kind for kind, words in _FILE_NAMES.items() if words.search(path.name.lower())), None)
    if "items" in roles or ({"item", "clicked"} <= roles and not roles.isdisjoint({"user", "impression", "position"})):
        return "impression"
    if "item" in roles:
        if named != "item" and "clicked" in roles:
            return "impression"
        if named in ("impression", "click"):
            return named
        if roles.isdisjoint({"user", "impression", "session"}):
            return "item"
        shown = "position" in roles or "propensity" in roles or {"timestamp", "click_time"} <= roles
        return "impression" if shown else "click"
    if roles.isdisjoint({"impression", "clicked", "position"}) and named not in ("impression", "click"):
        if "id" in roles and named:
            return named
        if "user" in roles:
            return "user"
    raise BadInputError(f"no column names the item among {quoted(', '.join(header.names))}; pass --column item=NAME")
