"""Whether a model suits its data, and how much its priors matter."""
