"""Tracks, their readers, and the dataset that a fit works on."""
