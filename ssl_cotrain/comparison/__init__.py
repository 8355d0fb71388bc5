"""Grids of runs: expanded, trained locally or on Slurm, and summarised."""
