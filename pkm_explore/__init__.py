"""Learn, teach and look inside product-key memory."""
