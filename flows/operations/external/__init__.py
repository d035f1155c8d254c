"""What a worker outside the engine does with a `topic` step. Its attempts go through the same code as a delegate's."""
