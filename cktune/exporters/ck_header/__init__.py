"""`export --format cpp`: the winners as a C++ header of CK's types."""
