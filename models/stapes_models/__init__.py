"""What a model is: layers, their gradients, networks and training."""
