"""What `oodarena.sweep` is made of: its file, its cells, their names, and the work."""
