"""Rotate, order and label the draws of the factors."""
