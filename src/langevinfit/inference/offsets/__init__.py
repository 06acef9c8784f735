"""Offsets of the measurement, such as drift and spectral lines, and the likelihood without them."""
