"""The search for the simplest model that describes a recording."""
