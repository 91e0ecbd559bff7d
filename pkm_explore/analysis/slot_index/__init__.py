"""The slot index: what each slot did on a body of text, and how that is built, stored and searched."""
