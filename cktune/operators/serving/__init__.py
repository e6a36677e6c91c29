"""What the providers `vllm` and `sglang` share, whichever operator they run."""
