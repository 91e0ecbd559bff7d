"""What only a fact memory needs: keys that lead each subject to slots of its own."""
