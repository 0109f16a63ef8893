"""Every layout, in the order in which they are tried."""

from spillover.data.layouts import food, idx, imagenet, json_lines, one_hot, pets, pixel_table

LAYOUTS = (
    imagenet.KAGGLE,
    imagenet.DEVKIT,
    imagenet.TINY,
    pets.LAYOUT,
    food.LAYOUT,
    idx.LAYOUT,
    json_lines.LAYOUT,
    one_hot.LAYOUT,
    pixel_table.LAYOUT,
)
