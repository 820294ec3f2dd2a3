"""Many recordings at once: finding them, spreading them over cores, writing the results."""
