"""Forces between pairs of particles, as a kernel of their distance times a direction."""
