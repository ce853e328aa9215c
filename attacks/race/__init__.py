"""race: many short searches for each image, of which the best go on."""
