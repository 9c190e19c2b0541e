"""What is noticed of an agent over time, who is told, and what it may do meanwhile."""
