"""Plain data in, pictures out. The app and notebooks use the same functions."""
