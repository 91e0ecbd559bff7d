"""Reading text files, the training loop and its presets."""
