"""From the files and tables that trackers write, to detections."""
