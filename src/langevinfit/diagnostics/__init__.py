"""Does the model describe the data, and if not, why not."""
