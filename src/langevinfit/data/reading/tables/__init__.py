"""From a table to detections: the role of each column, and the meaning of its cells."""
