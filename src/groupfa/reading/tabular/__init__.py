"""The table of subjects, its cells, and the record of what was done to them."""
