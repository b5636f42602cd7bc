"""Rendering a plan, locally or under Slurm, and measuring its progress and error."""
