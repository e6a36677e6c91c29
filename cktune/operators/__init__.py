"""What each operator computes, and the kernels that implement it."""
