"""Draws a process as an SVG: makes its shapes, lays them on a grid, routes the lines, and adds live state."""
