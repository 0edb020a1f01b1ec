"""Array types, errors, compilation, progress and parallel execution."""
