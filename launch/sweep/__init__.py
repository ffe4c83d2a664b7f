"""The parts of scaling.py: its results, and their table and plot."""
