"""The `langevinfit` command."""

import gc

from langevinfit.cli.compare import compare
from langevinfit.cli.discover import discover
from langevinfit.cli.options import main as main
from langevinfit.cli.trap import trap

main.add_command(compare)
main.add_command(discover)
main.add_command(trap)


def start() -> None:
    """Run the command as a program. The imports make a million lasting objects, which Python's
    collector would search again and again, and once more as the process ends."""
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()
