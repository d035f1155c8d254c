"""A process as an SVG: its shapes, their places on a grid, the lines between them, and what is live on them."""
