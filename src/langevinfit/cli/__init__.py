"""The `langevinfit` command."""

from langevinfit.cli.compare import compare
from langevinfit.cli.options import main as main

main.add_command(compare)
