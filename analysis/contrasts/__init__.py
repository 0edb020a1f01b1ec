"""How the groups differ."""
