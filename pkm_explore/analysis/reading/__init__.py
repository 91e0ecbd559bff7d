"""Reading a text: which slots its tokens read, and what came of that."""
