import asyncio
import logging
import shlex
import signal
import tempfile
from pathlib import Path

import click

from pillion.demo.scenes import Scenes
from pillion.demo.stage import DemoSetup, staged


def play(*, serve: bool) -> bool:
    """Whether every scene went as scripted."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="pillion-demo-") as folder:
        return asyncio.run(_play(Path(folder), serve))


async def _play(folder: Path, serve: bool) -> bool:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with staged(folder, usual_ports=serve) as stage:
        click.echo(f"A sample shop is at {stage.shop_url}. The agent, support-bot, calls it through Pillion.")
        scenes = Scenes(stage)
        await scenes.play()
        if serve:
            _invite(stage)
            await stop.wait()
    return scenes.as_scripted


def _invite(stage: DemoSetup) -> None:
    click.secho("\nStill serving; Ctrl-C stops it. In another terminal, be the agent:", bold=True)
    for name, value in stage.environment.items():
        click.echo(f"  export {name}={shlex.quote(value)}")
    click.echo(f"  curl {stage.shop_url}/orders/7")
    click.secho(f"Or the operator, in the console at {stage.operator.base_url}:", bold=True)
    click.echo(f"  export PILLION_TOKEN={stage.operator_token}\n  pillion tasks list -c {stage.config}")
    click.echo(f"The rules are in {stage.rules}.")
