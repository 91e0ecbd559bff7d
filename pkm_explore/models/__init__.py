"""Language models that hold a memory, and their folders on disk."""
