"""The compiled sweep of EM and the Gibbs sampler. Terms join it through hooks."""
