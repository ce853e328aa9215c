"""Run folders, their formats, and what makes two runs the same."""
