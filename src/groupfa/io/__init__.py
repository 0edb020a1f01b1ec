"""Save and load fits, and write files atomically."""
