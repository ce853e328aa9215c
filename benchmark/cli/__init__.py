"""The `bench` command, a thin layer over the Python interface."""
