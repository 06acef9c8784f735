"""Containers that any program may write: text, workbooks, arrays and HDF5."""
