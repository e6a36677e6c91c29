"""One small interface to the hip, cuda and cpu devices, and the table of targets."""
