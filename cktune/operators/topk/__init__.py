"""topk: the k greatest of each row and their columns, with an optional softmax or sigmoid."""
