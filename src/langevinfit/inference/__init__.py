"""The likelihood of a model, by the Kalman filter; and the smoother."""
