"""Searches for the worst image within a radius. They know no detector and no data set."""
