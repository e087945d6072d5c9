"""Combining out-of-fold predictions: calibration, stacks, the blend and corrections."""
