"""Forces and diffusions in standard units, with their derivatives and Gaussian averages."""
