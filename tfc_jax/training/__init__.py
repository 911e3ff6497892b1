"""How it is trained: the loop, the devices and the checkpoints."""
