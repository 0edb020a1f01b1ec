"""Each subject's factor scores and group probabilities."""
