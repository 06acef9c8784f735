"""`python -m langevinfit` runs the command."""

from langevinfit.cli import start

if __name__ == "__main__":
    start()
