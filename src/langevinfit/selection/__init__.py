"""Finding the fewest terms that the data support."""
