"""The state-space model and its parameters."""
