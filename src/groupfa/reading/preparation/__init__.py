"""Turn cells into the numbers that are fitted."""
