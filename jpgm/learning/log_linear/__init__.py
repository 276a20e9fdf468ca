"""Fitting conditional log-linear models: CRFs and maximum entropy."""
