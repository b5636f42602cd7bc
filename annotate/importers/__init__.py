"""Importing ground that was annotated with other tools."""
