"""The evidence behind a report, and its sentences. Nothing here draws or names a subject."""
