"""Families of forces, and the one protocol through which estimators see them."""
