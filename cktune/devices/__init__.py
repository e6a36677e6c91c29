"""hip, cuda and cpu behind one small interface, and the table of targets."""
