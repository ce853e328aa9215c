"""The gate, `verify`, and the regression of the published results."""
