"""The `langevinfit` command."""

from langevinfit.cli.compare import compare
from langevinfit.cli.discover import discover
from langevinfit.cli.options import main as main
from langevinfit.cli.trap import trap

main.add_command(compare)
main.add_command(discover)
main.add_command(trap)
