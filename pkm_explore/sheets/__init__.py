"""Sheets of facts as people keep them, and the English sentences that their cells turn into."""
