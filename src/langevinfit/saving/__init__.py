"""Fits as versioned JSON. Nothing in a file is ever executed."""
