"""The `langevinfit` command."""

from langevinfit.cli.options import main as main
