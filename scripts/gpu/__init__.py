"""`make gpu`: in ten minutes, test the library on a GPU, time the layer there, and train a model. See docs/gpu.md."""
