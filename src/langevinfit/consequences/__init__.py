"""What follows from a fitted equation: its stationary state, currents, rates and spectra."""
