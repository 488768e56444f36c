"""Sources of training examples: text, edges and random walks."""
