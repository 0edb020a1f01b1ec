"""Convergence statistics, the weights of the modes, and the verdict on a fit."""
