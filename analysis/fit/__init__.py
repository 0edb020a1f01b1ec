"""A fit's tree: its assembly, serialisation and migration, and the `Fit` record that wraps it."""
