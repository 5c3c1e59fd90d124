"""Choosing among a sweep's rows, inside one budget, and releasing only the winner."""
