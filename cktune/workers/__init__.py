"""The parent's side of a device: worker processes, here or on Ray, and the code that they are sent."""
