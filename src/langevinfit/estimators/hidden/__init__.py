"""The fit of coordinates that a formula names and no one measured: their scale, and its starts."""
