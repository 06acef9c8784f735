"""Data in parts, which may be in memory, on disk or with other processes."""
