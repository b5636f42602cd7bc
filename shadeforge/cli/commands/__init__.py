"""One module for each command. tyro derives its options from the entry function."""
