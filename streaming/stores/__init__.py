"""The bounded stores of users and items that the gateway and the joiner each keep."""
