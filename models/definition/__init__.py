"""The model that a list of terms defines: its specification, variables and PyMC form."""
