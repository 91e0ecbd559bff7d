"""Write facts into a memory: one at a time, or a table of them."""
