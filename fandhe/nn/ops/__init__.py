"""The stateless functions of `nn`, one module for each family. They follow `torch.nn.functional`."""
