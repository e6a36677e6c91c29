"""topk: the k greatest of each row and their columns, as a sampler or an MoE router takes them."""
