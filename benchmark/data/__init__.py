"""Images: readers, named data sets and suites."""
