"""EM, the mode search, the Gibbs sampler and NUTS."""
