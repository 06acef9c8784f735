"""Measured trajectories: from arrays, tables and text files to one ragged layout."""
