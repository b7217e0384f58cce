"""L-BFGS, the minibatch methods and stopping."""
