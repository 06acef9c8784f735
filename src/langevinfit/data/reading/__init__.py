"""From the files and tables that trackers write, to tracks.

A `File` is opened by one of the `formats`, or by the program that wrote it, as a `Table`. The
`programs` bring their own tables to a plain form, the columns get their `Roles`, and the rows are
sorted into detections.
"""
