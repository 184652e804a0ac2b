"""What all samplers share: the loop over chains, random numbers and the stopping rule."""
