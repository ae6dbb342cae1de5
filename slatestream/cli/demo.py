"""The command that shows the whole loop with no set-up."""

from pathlib import Path
from typing import Annotated

import typer

from slatestream.cli import options

app = typer.Typer()

# The readers live a day in about 20 seconds, so every span of time is shortened to match.
_SETTINGS = [
    "join.window=2s",
    "rollout.holdout=0.3",
    "activeness.visit_gap=3s",
    "activeness.decay_per_s=0.05",
    "learner.half_life=20s",
]
_OWN_TOPICS = "kafka.prefix=slatestream-demo"


@app.command()
def demo(
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long, rather than on Ctrl-C.")] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the data here, not in a temporary folder.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", help="Start no services, and send the readers to this gateway.")
    ] = None,
    kafka: options.Kafka = None,
    host: options.Host = None,
    port: options.Port = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
) -> None:
    """Run every service with simulated readers, and watch it learn."""
    from slatestream.demo import run_demo
    from slatestream.launcher.service import start_logging

    start_logging("demo")
    # On a cluster of the user's own, simulated readers must stay out of the real topics.
    shared = options.settings(config, overrides, kafka=kafka).kafka.hosts
    chosen = [*_SETTINGS, *([_OWN_TOPICS] if shared else []), *(overrides or [])]
    run_demo(options.settings(config, chosen, kafka=kafka, host=host, port=port), data=data, url=url, seconds=seconds)
