"""The result of a fit, in the user's units."""
