"""Numbers compared between named groups of recordings."""
