"""The default estimator: a Gaussian filter predicts each frame from all the frames before it."""
