"""Short programs that extend dfnets through its public names. Run them from the checkout."""
