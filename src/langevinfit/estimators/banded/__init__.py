"""Estimators on short residuals with a banded covariance: the skip-trick and the plain fit."""
