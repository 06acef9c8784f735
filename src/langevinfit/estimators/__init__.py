"""Estimators of the force and the noise. They work in standard units throughout."""
