"""The figures that `groupfa.plots` exports."""
