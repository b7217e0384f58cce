"""What the tasks call: prepare, train, evaluate, gate, score."""
