"""smoothquant: scale each column, then quantise each row by its largest magnitude."""
