"""Pictures: plain data in, figures out. The app and notebooks share them."""
