"""The retail domain of tau2-bench (Sierra Research, MIT licence) as a Remit tenant."""
