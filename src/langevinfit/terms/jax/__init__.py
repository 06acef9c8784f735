"""A force or a diffusion from any differentiable JAX function. Only that function is compiled."""
