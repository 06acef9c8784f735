"""Fitting a model with discrete states, and choosing how many there are."""
