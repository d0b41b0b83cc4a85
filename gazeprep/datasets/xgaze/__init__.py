"""ETH-XGaze: the readers of its raw and its pre-normalized release, and their manifest."""
