"""From a user's call to a result: options, attempts, and the choice of terms."""
