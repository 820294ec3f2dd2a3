"""Training a CTC network from packed data. Needs only PyTorch and NumPy."""
