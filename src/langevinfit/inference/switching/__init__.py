"""The Kalman filter and smoother for a model with discrete states."""
