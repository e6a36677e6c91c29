"""Winners, in our format or another program's. `formats.py` has the table of them."""
