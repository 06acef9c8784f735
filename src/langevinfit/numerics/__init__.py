"""Arithmetic that knows nothing of trajectories: small matrices, threads, chunks and the solver."""
