"""Networks that relight a pasted figure, with their training and evaluation."""
