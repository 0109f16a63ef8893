"""From settings to the images, models, sets and cells of a study."""
