"""Applications of a fit: predictions, regression on a clinical measure, and trial sizes."""
