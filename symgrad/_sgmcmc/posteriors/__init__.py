"""What a chain does on a posterior that is not Gaussian. `solver.py` is the way in."""
