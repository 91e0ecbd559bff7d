"""What a memory holds and does: models in, plain data out.

The modules here run a model, with its memory changed or not. Each folder builds on them to answer one kind of question.
"""
