"""Tables, plots and pages, computed from stored scores without torch."""
