"""Test beds: the tasks and models that several experiments share."""
