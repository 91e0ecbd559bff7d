"""What a memory holds and does: models in, plain data out."""
