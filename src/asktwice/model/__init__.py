"""What every layer shares. Only `vectors` imports numpy."""
