"""The cohort, the recipe that prepared it, and the names of its regions."""
