"""The fit of a memory: its starts, the number of its modes, and what is reported."""
