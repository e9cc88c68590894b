"""The delegation lab: a simulation that runs the real checks, with no service call or effect."""
