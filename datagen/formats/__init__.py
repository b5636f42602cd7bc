"""Export to and import from the dataset formats of other projects."""
