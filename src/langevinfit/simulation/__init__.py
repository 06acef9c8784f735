"""Trajectories drawn from a model, and fits repeated on them."""
