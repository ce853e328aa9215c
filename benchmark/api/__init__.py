"""One file for each function of the Python interface."""
