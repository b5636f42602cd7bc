"""Ground shadows from a figure's mask: a geometric estimate that a small network corrects."""
