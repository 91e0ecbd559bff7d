"""One file a page, each with the `sentence` that says what it shows, and a `draw`."""
