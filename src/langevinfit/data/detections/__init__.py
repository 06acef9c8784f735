"""Loose detections, with their times, inputs and units, before they are tracks."""
