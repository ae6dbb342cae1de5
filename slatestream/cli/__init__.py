"""The command line. Each module holds a few commands, and imports what they need only when one runs."""

import gc
import importlib
import pkgutil
import sys

import typer

from streaming.errors import SlatestreamError

app = typer.Typer(
    help="Ranks a feed and learns online, on Kafka, which slates keep people reading and coming back.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in pkgutil.iter_modules(__path__):
    if commands := getattr(importlib.import_module(f"{__name__}.{_module.name}"), "app", None):
        app.add_typer(commands)


def main() -> None:
    try:
        app(prog_name="slatestream")
    except SlatestreamError as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()  # or Python would take half a second to free, one by one, what the exit frees at once
