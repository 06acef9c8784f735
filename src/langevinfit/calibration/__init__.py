"""The calibration of an optical trap from its power spectrum."""
