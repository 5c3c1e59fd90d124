"""What the guarantee rests on: the gate, the plan, the six steps, the account and the claims."""
