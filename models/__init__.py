"""The model and the algorithms that fit it. Nothing here knows a file format."""
