"""What is done with draws, whichever sampler made them."""
