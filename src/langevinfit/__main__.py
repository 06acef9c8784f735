"""`python -m langevinfit` runs the command."""

from langevinfit.cli import main

if __name__ == "__main__":
    main()
