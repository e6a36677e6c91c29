"""What a worker needs to run Python: Triton, PyTorch or a server's own code."""
