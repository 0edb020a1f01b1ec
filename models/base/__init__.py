"""What the terms are built from: variables, priors, options and the arrays of parameters."""
