"""The public functions. They validate their arguments, open a `Fit`, and call the layers below."""
