"""Choose a model: the search of `analyse`, and the fixed grid of `ladder`."""
