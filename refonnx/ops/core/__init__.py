"""What every operator is built with: the registry, decorators, signatures, checks and facts."""
