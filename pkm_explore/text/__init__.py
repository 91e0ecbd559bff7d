"""Read the text and the tables in users' files."""
