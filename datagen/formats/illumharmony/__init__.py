"""Export and import of the IllumHarmony dataset's format."""
