"""The flow of a Langevin equation over one interval, for many points at once."""
