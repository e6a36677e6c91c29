"""The PyTorch operator and the transformers experts. Imported only where PyTorch is already in use."""
