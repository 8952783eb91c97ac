"""What the package knows of PyTorch's private interfaces, outside its compilers."""
